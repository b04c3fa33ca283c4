// Each kernel is scheduled for each set of instructions, and the preprocessor chooses one.
#include "engine/export/writer.h"

// By the value of UOPC_LEVEL, which files.c defines.
static const Isa levels[] = {{CPU_BASELINE, 0}, {CPU_NEON, 0},   {CPU_NEON, HAS_DOT},
                             {CPU_AVX2, 0},     {CPU_AVX512, 0}, {CPU_AVX512, HAS_VNNI}};

static const Program *program_for(const Writer *writer, const Job *job, Isa isa) {
  bool is_own = job->device->backend != &interp_backend && isa.level == cpu_level() &&
                isa.features == cpu_isa().features;
  if (is_own) return job->program; // which may have been searched for
  Target *target = SCRATCH(Target, 1);
  *target = cpu_target(isa);
  return job_lowered_for(job, target, writer->options.effort);
}

static const char *given_variable(Launcher *launcher, UOp *variable) {
  size_t at = 0;
  while (at < launcher->variables.count && launcher->variables.items[at] != variable) at++;
  if (at == launcher->variables.count) LIST_PUSH(launcher->variables, variable);
  return FORMAT("given[$0]", c_number(at));
}

static const char *definition_for(Writer *writer, Launcher *launcher, const Job *job, Isa isa) {
  const Program *program = program_for(writer, job, isa);
  writer->scratch_bytes =
      MAX(writer->scratch_bytes, export_aligned((size_t)program->scratch_bytes));
  CPrinter printer = number_printer();
  Text buffers = {0}, values = {0}, out = {0};
  for (size_t i = 0; i < program->buffer_count; i++)
    text_printf(&buffers, "operands[%d], ", (int)program->buffers[i].node->arg.integer);
  for (UOp **variable = program->variables; variable < program->variables + program->variable_count;
       variable++) {
    const char *given = given_variable(launcher, *variable);
    text_printf(&values, "%s, ", given);
    if (dtype_is_exact((*variable)->dtype))
      map_set(&printer.names, *variable, (void *)c_define(&printer, (*variable)->dtype, given));
  }
  const char *sizes[3], *kernel = FORMAT("$0_group", launcher->name);
  for (int i = 0; i < 3; i++) sizes[i] = print_size(&printer, program->global_size[i]);
  LINE(&printer, "uopc_launch(machine, $0, (void *[]){$10}, (i64[]){$20}, (int[]){$3});", kernel,
       text_string(&buffers), text_string(&values), c_joined(sizes, 3));
  text_printf(&out, "UOPC_KERNEL %s;\n", kernel);
  append_renamed_kernel(
      &out, kernel,
      render_c_for(isa, program->name, program->listing->src, program->listing->source_count));
  c_expand(&out,
           "static void $0(const uopc_machine *machine, void *const *operands, const i64 *given) "
           "{\n$1}\n",
           STRINGS(launcher->name, text_string(&printer.body)));
  return text_string(&out);
}

const Launcher *launcher_for(Writer *writer, const Job *job) {
  Launcher *launcher = map_get(&writer->launchers, job->ast);
  if (launcher) return launcher;
  host.poll();
  launcher = SCRATCH(Launcher, 1);
  launcher->name = FORMAT("kernel$0", c_number(writer->launchers.count));
  map_set(&writer->launchers, job->ast, launcher);
  const char *definitions[COUNT_OF(levels)], *directive = "\n#if";
  for (size_t i = 0; i < COUNT_OF(levels); i++)
    definitions[i] = definition_for(writer, launcher, job, levels[i]);
  for (size_t i = COUNT_OF(levels); i-- > 0;) {
    if (i && !strcmp(definitions[i], definitions[i - 1])) continue;
    text_printf(&writer->kernels, "%s UOPC_LEVEL >= %zu\n", directive, i);
    text_put(&writer->kernels, definitions[i]);
    directive = "#elif";
  }
  text_put(&writer->kernels, "#endif\n");
  return launcher;
}
