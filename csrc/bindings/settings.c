// The settings of uopc._settings that the core reads.
#include "bindings/core.h"

static const char *const keys[SETTING_COUNT] = {"NOOPT",
                                                "DEBUG",
                                                "JIT",
                                                "TRAINING",
                                                "NO_GRAD",
                                                "BEAM",
                                                "uopc.DEFAULT_INT",
                                                "uopc.DEFAULT_FLOAT",
                                                "uopc.DEV"};
static PyObject *names[SETTING_COUNT], *overrides, *defaults;

// Each op asks, so the values are remembered for as long as the overrides, which never change, are
// the same dict, and the defaults stay as they are. Python reports changes only from 3.12 on.
static struct {
  PyObject *set, *values[SETTING_COUNT]; // the values are borrowed
  bool is_watched;
} last;

#if PY_VERSION_HEX >= 0x030c0000
static int forget_values(PyDict_WatchEvent event, PyObject *dict, PyObject *key, PyObject *value) {
  (void)event, (void)dict, (void)key, (void)value;
  memset(last.values, 0, sizeof last.values);
  return 0;
}

static void watch_defaults(void) {
  int watcher = PyDict_AddWatcher(forget_values);
  last.is_watched = watcher >= 0 && PyDict_Watch(watcher, defaults) == 0;
  PyErr_Clear(); // other libraries may have taken all the watchers
}
#else
static void watch_defaults(void) {}
#endif

static PyObject *look_up(PyObject *set, Setting setting) {
  if (set != last.set) {
    memset(last.values, 0, sizeof last.values);
    PyObject *earlier = last.set;
    last.set = Py_NewRef(set);
    if (earlier) own(earlier); // freeing it now could run any code
  }
  PyObject *value = PyDict_GET_SIZE(set) ? PyDict_GetItem(set, names[setting]) : NULL;
  if (!value) value = PyDict_GetItem(defaults, names[setting]);
  if (last.is_watched) last.values[setting] = value;
  return value;
}

// Valid until any Python runs.
static PyObject *borrow_setting(Setting setting) {
  if (!overrides) fail(ERROR_RUNTIME, "uopc._settings has not been imported");
  PyObject *open;
  check_python(PyContextVar_Get(overrides, NULL, &open) == 0);
  PyObject *set = PyTuple_GET_ITEM(open, 0);
  Py_DECREF(open); // the variable still has it
  return set == last.set && last.values[setting] ? last.values[setting] : look_up(set, setting);
}

static PyObject *value_of_setting(Setting setting) {
  PyObject *value = borrow_setting(setting);
  return value && !PyLong_Check(value) ? own(Py_NewRef(value)) : value;
}

bool is_set(Setting setting) { return truth_of(value_of_setting(setting), false); }

// PySys_WriteStderr() would swallow a KeyboardInterrupt that came as it wrote.
static void show_search(const SearchProgress *progress) {
  PyObject *stream = PySys_GetObject("stderr");
  const char *line = format_string("\rsearching %-28.100s %4d schedules: %10.1f us -> %10.1f us%s",
                                   progress->name, progress->tried, progress->default_seconds * 1e6,
                                   progress->best_seconds * 1e6, progress->is_done ? "\n" : "");
  if (is_given(stream)) check_python(PyFile_WriteString(line, own(Py_NewRef(stream))) == 0);
}

int current_effort(void) {
  if (is_set(SETTING_NOOPT)) return UNSCHEDULED;
  PyObject *value = value_of_setting(SETTING_BEAM);
  int64_t width = value ? integer_of(value) : 0;
  if (width < 0 || width > MAX_BEAM)
    fail(ERROR_VALUE, "BEAM must be from 0 to %d, not %lld", MAX_BEAM, (long long)width);
  return (int)width;
}

static RunOptions read_options(void) {
  return (RunOptions){current_effort(), show_search, is_observed() ? observe : NULL};
}

static bool read_no_grad(void) { return is_set(SETTING_NO_GRAD); }

static DType read_default_type(bool is_float) {
  PyObject *value = borrow_setting(is_float ? SETTING_DEFAULT_FLOAT : SETTING_DEFAULT_INT);
  if (!value) fail(ERROR_RUNTIME, "uopc.dtype has not been imported");
  return dtype_of(value);
}

const Device *chosen_default_device(void) {
  PyObject *name = borrow_setting(SETTING_DEV);
  return is_given(name) ? device_of(name) : NULL;
}

void install_hooks(void) {
  default_type_hook = read_default_type;
  tensor_hooks = (TensorHooks){read_no_grad, note_origin};
  engine_hooks = (EngineHooks){read_options, note_unreplayable};
}

METHOD(use_settings) {
  PyObject *a[2];
  unpack(call, "use_settings(overrides, defaults)", a);
  for (size_t i = 0; i < SETTING_COUNT; i++)
    names[i] = checked(PyUnicode_InternFromString(keys[i]));
  Py_XSETREF(overrides, Py_NewRef(a[0]));
  Py_XSETREF(defaults, Py_NewRef(a[1]));
  memset(last.values, 0, sizeof last.values);
  watch_defaults();
  Py_RETURN_NONE;
}

METHOD(chosen_device) {
  (void)call;
  PyObject *name = borrow_setting(SETTING_DEV);
  return Py_NewRef(name ? name : Py_None);
}

// The canonical name of a device of a known kind. No driver is loaded.
METHOD(checked_device) {
  PyObject *name;
  unpack(call, "checked_device(name)", &name);
  return PyUnicode_FromString(arg_chars(device_of(name)->name));
}

METHOD(cache_directory) {
  PyObject *a[2];
  unpack(call, "cache_directory([create, private])", a);
  const char *path = disk_cache_directory(truth_of(a[0], false), truth_of(a[1], false));
  return path ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

// Returns what was left of the previous count.
METHOD(fail_allocation) {
  PyObject *number;
  unpack(call, "fail_allocation(number)", &number);
  size_t left = atomic_exchange(&allocations_until_failure, (size_t)integer_of(number));
  return PyLong_FromSize_t(left);
}

PyMethodDef settings_functions[] = {ENTRY("use_settings", use_settings, NULL),
                                    ENTRY("chosen_device", chosen_device, NULL),
                                    ENTRY("checked_device", checked_device, NULL),
                                    ENTRY("cache_directory", cache_directory, NULL),
                                    ENTRY("fail_allocation", fail_allocation, NULL),
                                    {0}};
