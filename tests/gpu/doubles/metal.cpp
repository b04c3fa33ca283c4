// A double of Metal and of the Objective-C runtime under it. A message that its receiver's class
// lacks, a dead receiver, an autorelease with no pool, and fast math all end the process.
#include <stdarg.h>

#include <set>

#include "machine.h"

static int current_gpu() { return 0; }

typedef unsigned long Count;
struct Size {
  Count width, height, depth;
};

struct Object {
  std::string kind, text;
  int references = 1;
  void *handle = nullptr;         // the machine's memory, module or function
  std::vector<Object *> retained; // released with this
  Object *owner = nullptr, *error = nullptr;
  bool is_fast = true, is_encoding = false, is_committed = false, is_complete = false;
  int start = 0, end = 0;
  Call call;
  std::map<Count, std::vector<Address>> slots;
  std::set<Address> resident;
};

static auto &living = *new std::set<Object *>;
static thread_local std::vector<std::vector<Object *>> pools;
static Count most_threads = 1024;

// Classes and devices last for ever.
static Object *lasting(std::string kind, std::string text = "") {
  static auto &all = *new std::map<std::string, Object>;
  return &all.try_emplace(kind + text, Object{kind, text, -1}).first->second;
}

static Object *make(std::string kind, std::string text = "", void *handle = nullptr) {
  return *living.insert(new Object{kind, text, 1, handle}).first;
}

static Object *autoreleased(Object *object) {
  REQUIRE(!pools.empty());
  return pools.back().emplace_back(object);
}

static Object *checked(Object *object, const char *kind) {
  REQUIRE(living.count(object) && object->kind == kind);
  return object;
}

static Object *retain(Object *object) {
  if (object->references > 0) object->references++;
  return object;
}

static void release(Object *object) {
  if (object->references < 0 || --object->references) return;
  REQUIRE(!object->is_encoding && object->is_committed == object->is_complete);
  if (object->kind == "Buffer") free(object->handle);
  if (object->kind == "Library") machine.resources.erase(object->handle);
  if (object->kind == "Function") machine.resources.erase(object->handle);
  for (Object *other : object->retained) release(other);
  living.erase(object); // never deleted, so that no other object gets its address
}

static Object *holding(Object *object, Object *other) {
  object->retained.push_back(retain(other));
  return object;
}

static void dispatch(Object *encoder, Size groups, Size threads) {
  Call call = encoder->call;
  REQUIRE(threads.width * threads.height * threads.depth <= most_threads);
  call.groups = {(unsigned)groups.width, (unsigned)groups.height, (unsigned)groups.depth};
  call.threads = {(unsigned)threads.width, (unsigned)threads.height, (unsigned)threads.depth};
  if (encoder->slots[0].size() > 1) { // a struct of addresses and values
    for (Address word : encoder->slots[0])
      for (Object *object : living)
        if (object->kind == "Buffer" && (Address)object->handle == word)
          REQUIRE(encoder->resident.count(word));
  }
  for (Count slot = 0; slot < encoder->slots.size(); slot++)
    for (Address word : encoder->slots.at(slot)) call.arguments.push_back(word);
  encoder->owner->call = call;
}

static void run(const Call &call) {
  size_t arity = arity_of(call.function), count = call.arguments.size();
  REQUIRE(arity == (count > 31 ? 1 : count));
  auto *kernel = (HostedKernel *)call.function;
  REQUIRE(kernel->launch(call.groups, call.threads, call.arguments.data()));
  machine.kernels_run++;
}

#define NEXT(type) va_arg(arguments, type)
#define ON(class_name, selector) if (self->kind == class_name && name == selector)

static const void *answer(Object *self, std::string name, va_list arguments) {
  bool fails = count_call(name.c_str());
  auto complain = [](Object **error) {
    *error = autoreleased(make("Error", "the double objects"));
    return nullptr;
  };
  if (name == "retain") return retain(self);
  if (name == "release") return release(self), nullptr;
  ON("NSString", "stringWithUTF8String:") return autoreleased(make("String", NEXT(char *)));
  ON("NSProcessInfo", "processInfo") return lasting("Process");
  ON("MTLCompileOptions", "new") return make("Options");
  ON("Process", "operatingSystemVersionString") return autoreleased(make("String", "13"));
  ON("String", "UTF8String") return self->text.c_str();
  ON("Error", "localizedDescription") return autoreleased(make("String", self->text));
  ON("Options", "setFastMathEnabled:") return self->is_fast = NEXT(int) & 0xff, nullptr;
  ON("Array", "count") return (void *)2;
  ON("Array", "objectAtIndex:") return lasting("Device", NEXT(Count) ? "Old" : "Double");
  ON("Device", "name") return autoreleased(make("String", self->text));
  ON("Device", "supportsFamily:") {
    long family = NEXT(long);
    return (void *)((family == 1007 || family == 5001) && self->text == "Double");
  }
  ON("Device", "recommendedMaxWorkingSetSize") return (void *)machine.capacity;
  ON("Device", "maxBufferLength") return (void *)(1 << 28);
  ON("Device", "maxThreadgroupMemoryLength") return (void *)(32 << 10);
  ON("Device", "newCommandQueue") return fails ? nullptr : make("Queue");
  ON("Device", "newBufferWithLength:options:") {
    Count bytes = NEXT(Count), options = NEXT(Count);
    REQUIRE(bytes > 0 && bytes <= 1 << 28 && options == 0);
    return fails ? nullptr : make("Buffer", "", memset(malloc(bytes), 0xff, bytes));
  }
  ON("Device", "newLibraryWithSource:options:error:") {
    Object *source = checked(NEXT(Object *), "String");
    REQUIRE(!checked(NEXT(Object *), "Options")->is_fast);
    if (fails) return complain(NEXT(Object **));
    if (size_t at = source->text.find("nonsense"); at != std::string::npos)
      return *NEXT(Object **) = autoreleased(make("Error", source->text.substr(at))), nullptr;
    return make("Library", "", load_module(("METAL\n" + source->text).c_str()));
  }
  ON("Library", "newFunctionWithName:") {
    void *function;
    const char *symbol = checked(NEXT(Object *), "String")->text.c_str();
    if (fails || find_function(&function, self->handle, symbol)) return nullptr;
    return holding(make("Function", "", function), self);
  }
  ON("Device", "newComputePipelineStateWithFunction:error:") {
    Object *function = checked(NEXT(Object *), "Function");
    if (fails) return complain(NEXT(Object **));
    return holding(make("Pipeline", "", function->handle), function);
  }
  ON("Pipeline", "maxTotalThreadsPerThreadgroup") return (void *)most_threads;
  ON("Buffer", "contents") return self->handle;
  ON("Buffer", "gpuAddress") return self->handle;
  ON("Queue", "commandBuffer") return fails ? nullptr : autoreleased(make("Commands"));
  ON("Commands", "computeCommandEncoder") {
    if (fails) return nullptr;
    Object *encoder = autoreleased(make("Encoder"));
    encoder->owner = self;
    self->is_encoding = encoder->is_encoding = true;
    return encoder;
  }
  ON("Commands", "commit") {
    REQUIRE(!self->is_encoding && !self->is_committed);
    self->is_committed = true;
    enqueue([=] { self->start = machine.kernels_run; });
    if (fails) self->retained.push_back(self->error = make("Error", "the double objects"));
    if (!fails) enqueue([=] { run(self->call); });
    enqueue([=] { self->end = machine.kernels_run, self->is_complete = true; });
    return nullptr;
  }
  ON("Commands", "waitUntilCompleted") return REQUIRE(self->is_committed), finish(), nullptr;
  ON("Commands", "error") return self->is_complete ? self->error : nullptr;
  if (self->kind == "Encoder") REQUIRE(self->is_encoding);
  ON("Encoder", "setComputePipelineState:") {
    Object *pipeline = checked(NEXT(Object *), "Pipeline");
    self->call.function = pipeline->handle;
    return holding(self->owner, pipeline);
  }
  ON("Encoder", "setBuffer:offset:atIndex:") {
    Object *buffer = checked(NEXT(Object *), "Buffer");
    Count offset = NEXT(Count), slot = NEXT(Count);
    REQUIRE(slot < 31);
    self->slots[slot] = {(Address)buffer->handle + offset};
    return holding(self->owner, buffer);
  }
  ON("Encoder", "setBytes:length:atIndex:") {
    Address *words = NEXT(Address *);
    Count bytes = NEXT(Count), slot = NEXT(Count);
    REQUIRE(slot < 31 && bytes <= 4096);
    self->slots[slot].assign(words, words + bytes / sizeof *words);
    return nullptr;
  }
  ON("Encoder", "useResource:usage:") {
    Object *buffer = checked(NEXT(Object *), "Buffer");
    REQUIRE(NEXT(Count) == 3);
    self->resident.insert((Address)buffer->handle);
    return holding(self->owner, buffer);
  }
  ON("Encoder", "dispatchThreadgroups:threadsPerThreadgroup:") {
    Size groups = NEXT(Size), threads = NEXT(Size);
    return dispatch(self, groups, threads), nullptr;
  }
  ON("Encoder", "endEncoding") return self->is_encoding = self->owner->is_encoding = false, nullptr;
  fprintf(stderr, "unrecognized selector %s sent to %s\n", name.c_str(), self->kind.c_str());
  _exit(70);
}

// Linux passes variadic arguments as it does others, and x86-64 returns this in both the registers
// where a caller may look.
struct Reply {
  const void *word;
  double real;
};

extern "C" {
Reply objc_msgSend(Object *self, const char *selector, ...) {
  std::lock_guard<std::recursive_mutex> guard(machine.lock);
  if (!self) return {};
  REQUIRE(living.count(self) || self->references < 0);
  std::string name = selector;
  ON("Commands", "GPUStartTime") return {nullptr, self->start * 1e-3};
  ON("Commands", "GPUEndTime") return {nullptr, self->end * 1e-3};
  va_list arguments;
  va_start(arguments, selector);
  Reply reply = {answer(self, name, arguments)};
  va_end(arguments);
  return reply;
}

Object *objc_getClass(const char *name) {
  std::lock_guard<std::recursive_mutex> guard(machine.lock);
  return lasting(name);
}

const char *sel_registerName(const char *name) { return name; }

void *objc_autoreleasePoolPush() { return pools.emplace_back(), (void *)pools.size(); }

void objc_autoreleasePoolPop(void *pool) {
  std::lock_guard<std::recursive_mutex> guard(machine.lock);
  REQUIRE((size_t)pool == pools.size());
  for (Object *object : pools.back()) {
    REQUIRE(living.count(object));
    release(object);
  }
  pools.pop_back();
}

Object *MTLCopyAllDevices() { return make("Array"); }

long double_objects() { return living.size() + pools.size(); }
void double_set_most_threads(int threads) { most_threads = threads; }
}
