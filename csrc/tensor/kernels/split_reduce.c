#include <math.h>

#include "ir/alu.h"
#include "ir/build.h"
#include "tensor/graph/axes.h"
#include "tensor/kernels/bulk.h"
#include "tensor/kernels/contraction.h"
#include "tensor/kernels/schedule.h"

// The pieces decide the order of a sum, so they depend on neither a CPU's threads nor its vectors.
enum {
  PIECES = 64,          // enough for many threads
  FEW_OUTPUTS = PIECES, // with more, the threads can share the outputs instead
  PIECE_ALIGNMENT = 64, // elements, which are whole vectors of any width
};

// 0 if the reduction is better left whole.
static int64_t wanted_pieces(int64_t outputs, int64_t terms, const Processor *processor) {
  if (!processor->is_gpu)
    return outputs < FEW_OUTPUTS && terms >= processor->launch_operations ? PIECES : 0;
  // Each partial result may be a work group's, or just one in a tile of a product. One group adds
  // them all up, in one step.
  int most = processor->group_threads * processor->chains;
  int64_t pieces =
      MIN(MIN(processor->busy_threads / outputs, most), terms / processor->terms_for_group);
  return pieces >= processor->fewest_pieces ? (int64_t)1 << (ceil_log2(pieces + 1) - 1) : 0;
}

// Whether such an op is among the last few that make each of the values.
static bool is_made_by(UOp *values, bool (*is_sought)(Op)) {
  enum { MOST_NODES = 16 };
  UOp *found[MOST_NODES] = {values};
  for (uint32_t at = 0, count = 1; at < count; at++) {
    UOp *base = found[at]->tensor->base;
    if (!op_is_elementwise(base->op) || tensor_size(base) != tensor_size(values)) continue;
    if (is_sought(base->op)) return true;
    for (uint32_t i = 0; i < base->source_count && count < MOST_NODES; i++)
      found[count++] = base->src[i];
  }
  return false;
}

static bool is_exponential(Op op) { return op == OP_EXP || op == OP_EXP2; }

// Attention's weights are best never stored, which needs the whole sum in one kernel.
static bool has_softmax_factor(UOp *reduce) {
  UOp *terms = reduce->src[0]->tensor->base;
  if (terms->op == OP_CAST) terms = terms->src[0]->tensor->base;
  return is_made_by(factor_of(terms, 0)->tensor->base, is_exponential) ||
         is_made_by(factor_of(terms, 1)->tensor->base, is_exponential);
}

// Enough to give each core two of the largest tiles, while the partial results stay smaller than
// the operands; or 0. A thin product waits for memory, so it gains from pieces sooner.
static int64_t pieces_for_tiles(UOp *reduce, const Processor *gpu) {
  double outputs = (double)tensor_size(reduce),
         terms = (double)tensor_size(reduce->src[0]) / MAX(outputs, 1);
  if (terms < 2 * gpu->terms_for_tile) return 0;
  ProductSides sides = sides_of_product(reduce, gpu);
  bool is_thin = sides.shorter < SHORTEST_TILED_SIDE;
  if (!sides.shorter || (!is_thin && (terms < gpu->terms_for_group || has_softmax_factor(reduce))))
    return 0;
  double tiles = outputs / sides.shorter / sides.longer * ceil(sides.shorter / LARGEST_TILE) *
                 ceil(sides.longer / LARGEST_TILE);
  if (tiles >= gpu->busy_groups) return 0;
  int64_t pieces = (int64_t)MIN(2 * gpu->busy_groups / tiles,
                                terms / MAX(gpu->terms_for_tile, 2 * sides.shorter));
  return pieces > 1 ? pieces : 0;
}

// A remainder would be one more product, so a piece may be longer if that leaves none. Long ones
// are whole vectors.
static int64_t piece_for_tiles(int64_t length, int64_t wanted) {
  int64_t unit = length / wanted >= PIECE_ALIGNMENT ? 8 : 1;
  for (int64_t pieces = wanted; pieces > wanted / 2; pieces--)
    if (length % (pieces * unit) == 0) return length / pieces;
  return MAX(length / wanted / unit * unit, 1);
}

// Moves by trackers, since here variables have no values to check a movement against.
static UOp *moved(UOp *node, Op op, Arg arg) {
  return tensor_through(node, tracker_move(plain_tracker(node), op, arg));
}

static UOp *with_axis_first(UOp *node, int axis) {
  Arg order[MAX_RANK] = {arg_int(axis)};
  int rank = tensor_view(node).rank;
  for (int other = 0; other + 1 < rank; other++)
    order[other + 1] = arg_int(other + (other >= axis));
  return moved(node, OP_PERMUTE, arg_tuple(order, rank));
}

static UOp *slice_axis(UOp *node, int sliced, Size start, Size length) {
  Draft draft;
  draft_from(&draft, tracker_view(plain_tracker(node)));
  draft.offset = size_mul(start, draft.strides[sliced]);
  draft.mask[2 * sliced + 1] = draft.shape[sliced] = length;
  return tensor_through(node, tracker_of(draft_finish(&draft)));
}

// How many whole pieces the axis has.
static Size pieces_in(UOp *node, int axis, int64_t piece) {
  return size_apply(OP_IDIV, tensor_view(node).shape[axis], arg_int(piece));
}

static UOp *whole_pieces(UOp *node, int axis, int64_t piece) {
  return slice_axis(node, axis, arg_int(0), size_mul(pieces_in(node, axis, piece), arg_int(piece)));
}

// The shape with one axis as `pieces` of `piece` elements each.
static Arg cut_shape(View view, int cut, Size pieces, int64_t piece) {
  Size shape[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++) shape[axis + (axis >= cut)] = view.shape[axis];
  shape[cut] = pieces;
  shape[cut + 1] = arg_int(piece);
  return arg_tuple(shape, view.rank + 1);
}

// The whole reduction, given the total of the whole pieces along an axis.
static UOp *with_the_rest(UOp *reduce, UOp *total, int axis, int64_t piece) {
  UOp *source = reduce->src[0];
  View view = tensor_view(source);
  Size done = size_mul(pieces_in(source, axis, piece), arg_int(piece)),
       left = size_apply(OP_MOD, view.shape[axis], arg_int(piece));
  total = moved(total, OP_RESHAPE, tensor_shape(reduce));
  if (size_is(left, 0)) return total;
  Op op = (Op)arg_item(reduce->arg, 0).bits;
  UOp *rest =
      tensor_reduce(slice_axis(source, axis, done, left), op, reduced_axes(reduce, view.rank));
  return tensor_alu(op, SOURCES(total, rest));
}

// Memory is twice as fast when read in a few long runs as in a strip of columns. So a sum down a
// large matrix adds whole rows from a few distant places, and then those sums in blocks.
enum {
  BLOCK = 12,       // sums, which are few enough to be added without a loop
  LEAST_BLOCKS = 4, // with fewer, the rows that are left over could be a large share
  NEAR_LEAVES = 3,  // how deep the matrix is looked for, which bounds the recursion
};

// Whether the value reads a large matrix whose rows, one for each step along the axis, are outputs.
static bool reads_rows(UOp *node, int axis, Size outputs, const Processor *cpu, int depth) {
  const TensorInfo *info = node->tensor;
  if (op_is_elementwise(node->op) && node == info->base) {
    for (uint32_t i = 0; depth < NEAR_LEAVES && i < node->source_count; i++)
      if (reads_rows(node->src[i], axis, outputs, cpu, depth + 1)) return true;
    return false;
  }
  // A cast is not stored, so its own layout says nothing of the memory that is read.
  if (info->base->op == OP_CAST && !info->base->tensor->constant && depth < NEAR_LEAVES)
    return reads_rows(tensor_through(info->base->src[0], info->tracker), axis, outputs, cpu,
                      depth + 1);
  View view = tensor_view(node);
  return info->tracker->count == 1 && !view.mask && arg_same(view.strides[axis], outputs) &&
         !tensor_is_implicit(node) && tensor_size(info->base) >= tensor_size(node) &&
         tensor_size(node) >= cpu->uncached_bytes / dtype_bytes(node->dtype);
}

// The leading axis becomes two, and the result is stored without the one that is reduced.
static UOp *reduce_part(UOp *node, Op op, Size outer, Size inner, int reduced) {
  View view = tensor_view(node);
  Size shape[MAX_RANK + 1] = {outer, inner};
  memcpy(shape + 2, view.shape + 1, (view.rank - 1) * sizeof(Size));
  node = moved(node, OP_RESHAPE, arg_tuple(shape, view.rank + 1));
  shape[1] = shape[!reduced];
  return moved(tensor_contiguous(tensor_reduce(node, op, 1u << reduced)), OP_RESHAPE,
               arg_tuple(shape + 1, view.rank));
}

static UOp *split_into_streams(UOp *reduce, const Processor *cpu) {
  UOp *source = reduce->src[0];
  View view = tensor_view(source);
  uint32_t axes = reduced_axes(reduce, view.rank);
  if (!is_power_of_two(axes) || view.rank == MAX_RANK) return NULL;
  int axis = __builtin_ctz(axes);
  int64_t piece = (int64_t)cpu->streams * BLOCK;
  Size blocks = pieces_in(source, axis, piece);
  if (size_min(blocks) < LEAST_BLOCKS || tensor_size(reduce) < FEW_OUTPUTS ||
      !reads_rows(source, axis, tracker_size(reduce->tensor->tracker), cpu, 0))
    return NULL;
  Op op = (Op)arg_item(reduce->arg, 0).bits;
  UOp *rows = with_axis_first(whole_pieces(source, axis, piece), axis);
  rows = reduce_part(rows, op, arg_int(cpu->streams), size_mul(blocks, arg_int(BLOCK)), 0);
  rows = reduce_part(rows, op, blocks, arg_int(BLOCK), 1);
  return with_the_rest(reduce, tensor_reduce(rows, op, 1), axis, piece);
}

static UOp *split_into_pieces(UOp *reduce, const Processor *processor) {
  UOp *streamed = processor->is_gpu ? NULL : split_into_streams(reduce, processor);
  if (streamed) return streamed;
  UOp *source = reduce->src[0];
  View view = tensor_view(source);
  int64_t outputs = tensor_size(reduce);
  int64_t wanted = outputs ? wanted_pieces(outputs, tensor_size(source) / outputs, processor) : 0;
  int64_t of_product = processor->is_gpu ? pieces_for_tiles(reduce, processor)
                       : wanted          ? 0
                                         : pieces_of_product(reduce, processor);
  bool is_product = of_product > 0;
  if (is_product) wanted = of_product;
  if (!wanted || view.rank == MAX_RANK) return NULL;
  Op op = (Op)arg_item(reduce->arg, 0).bits;
  uint32_t axes = reduced_axes(reduce, view.rank);
  // The outermost axis that is long enough keeps each piece in one run of memory.
  int cut = 0;
  while (!(axes >> cut & 1)) cut++;
  for (int axis = cut; axis < view.rank && size_max(view.shape[cut]) < wanted; axis++)
    if (axes >> axis & 1 && size_max(view.shape[axis]) > size_max(view.shape[cut])) cut = axis;
  int64_t piece = (int64_t)MAX(size_max(view.shape[cut]) / wanted, 1);
  if (piece > 2 * (int64_t)PIECE_ALIGNMENT) piece -= piece % PIECE_ALIGNMENT;
  if (is_product && processor->is_gpu)
    piece = piece_for_tiles((int64_t)size_max(view.shape[cut]), wanted);
  Size pieces = pieces_in(source, cut, piece);
  if (size_min(pieces) < 1) return NULL;

  uint32_t before_cut = (1u << cut) - 1;
  uint32_t within_piece = (axes & before_cut) | (axes & ~before_cut) << 1;
  UOp *grouped =
      moved(whole_pieces(source, cut, piece), OP_RESHAPE, cut_shape(view, cut, pieces, piece));
  UOp *partials = tensor_reduce(grouped, op, within_piece);
  // Each piece of a product is then a whole matrix, which tiles can write.
  if (is_product) partials = with_axis_first(partials, cut);
  partials = tensor_contiguous(partials);
  return with_the_rest(reduce, tensor_reduce(partials, op, is_product ? 1 : 1u << cut), cut, piece);
}

// The product with casts of its own, after its factors' views; or NULL. An operand that has to be
// stored, for its cost or its many readers, is then stored in the 16 bits that tensor cores take.
static UOp *widened_last(UOp *reduce, const Processor *gpu) {
  UOp *terms = reduce->src[0]->tensor->base, *factors[2];
  if (terms->op != OP_MUL || !tensor_is_widened(terms->src[0]) ||
      !tensor_is_widened(terms->src[1]) || !sides_of_product(reduce, gpu).shorter)
    return NULL;
  for (int i = 0; i < 2; i++)
    tensor_info(factors[i] = UOP(OP_CAST, terms->dtype, tensor_unwidened(terms->src[i])));
  terms = tensor_through(tensor_alu(OP_MUL, factors, 2), reduce->src[0]->tensor->tracker);
  tensor_info(reduce = uop_with_source(reduce, 0, terms));
  return reduce;
}

UOp *split_reduction(UOp *reduce, const Processor *processor) {
  UOp *narrow = processor->is_gpu ? widened_last(reduce, processor) : NULL;
  UOp *split = split_into_pieces(narrow ? narrow : reduce, processor);
  return split ? split : narrow;
}

// PAD or SHRINK along one axis.
static UOp *moved_axis(UOp *node, Op op, int chosen, Size first, Size second) {
  View view = tensor_view(node);
  Arg pairs[MAX_RANK];
  for (int axis = 0; axis < view.rank; axis++)
    pairs[axis] = axis == chosen ? TUPLE(first, second)
                                 : TUPLE(arg_int(0), op == OP_PAD ? arg_int(0) : view.shape[axis]);
  return moved(node, op, arg_tuple(pairs, view.rank));
}

// Unlike the start of a sum, it leaves -0 as it is.
static UOp *neutral(Op op, DType t) {
  return op == OP_ADD && dtype_is_float(t) ? uop_real(t, -0.0) : uop_scalar(t, alu_identity(op, t));
}

// 0 if the scan is better left whole. A work group scans one row, or half a warp of columns.
static int64_t scan_piece(UOp *scan, int axis, const Processor *gpu) {
  View view = tensor_view(scan);
  Op op = (Op)arg_item(scan->arg, 0).bits;
  bool is_float = dtype_is_float(scan->dtype);
  // A piece of a product could overflow where the running product does not.
  if (!gpu->is_gpu || !tensor_size(scan) || (op == OP_MUL && is_float)) return 0;
  Wide length = size_max(view.shape[axis]),
       columns = size_max(size_product(view.shape + axis + 1, view.rank - axis - 1));
  Wide terms = length * MIN(columns, gpu->warp / 2); // of one group
  if (terms <= gpu->most_terms_for_group || tensor_size(scan) / terms >= gpu->busy_groups) return 0;
  // The totals of a float sum's pieces must be added strictly in order, which one thread does if
  // they are no more than a warp. So each piece may be cut into pieces again.
  if (op == OP_ADD && is_float) return ((int64_t)1 << ceil_log2(length)) / gpu->warp;
  return MAX((int64_t)1 << ceil_log2(length) / 2,
             gpu->terms_for_group >> ceil_log2(terms / length));
}

// A kernel that takes one value at a time would compute a transcendental function without lanes.
static bool needs_lanes(UOp *values, const Processor *processor) {
  return !processor->is_gpu && tensor_size(values) >= processor->brief_operations &&
         is_made_by(values, op_is_transcendental);
}

static UOp *with_source_stored(UOp *node, uint32_t source) {
  node = uop_with_source(node, source, tensor_contiguous(node->src[source]));
  tensor_info(node);
  return node;
}

UOp *split_scan(UOp *scan, const Processor *processor) {
  View view = tensor_view(scan);
  Op op = (Op)arg_item(scan->arg, 0).bits;
  int cut = __builtin_ctz(reduced_axes(scan, view.rank));
  bool is_scalar = op == OP_MUL && dtype_is_float(scan->dtype) && cut == view.rank - 1;
  if (is_scalar && needs_lanes(scan->src[0], processor)) return with_source_stored(scan, 0);
  Size length = view.shape[cut], zero = arg_int(0), one = arg_int(1);
  int64_t piece = scan_piece(scan, cut, processor);
  if (!piece || view.rank == MAX_RANK) return NULL;
  Size pieces = size_ceil_div(length, piece);

  Arg in_pieces = cut_shape(view, cut, pieces, piece);
  UOp *padded = moved_axis(scan->src[0], OP_PAD, cut, zero,
                           size_sub(size_mul(pieces, arg_int(piece)), length));
  UOp *within = tensor_scan(moved(padded, OP_RESHAPE, in_pieces), op, cut + 1);
  bool is_float_sum = dtype_is_float(scan->dtype) && op == OP_ADD;
  UOp *finer = is_float_sum ? split_scan(within, processor) : NULL;
  if (finer) within = finer;
  UOp *totals = moved_axis(within, OP_SHRINK, cut + 1, arg_int(piece - 1), arg_int(piece));
  totals = moved_axis(moved_axis(totals, OP_PAD, cut, one, zero), OP_SHRINK, cut, zero, pieces);
  Arg device = tensor_device(scan), shape = tensor_shape(totals);
  UOp *positions = tensor_positions(device, shape, cut);
  UOp *is_later = tensor_alu(
      OP_CMPLT, SOURCES(tensor_literal(device, int_like(positions, 0), shape), positions));
  UOp *nothing = neutral(op, scan->dtype);
  totals = tensor_alu(OP_WHERE, SOURCES(is_later, totals, tensor_literal(device, nothing, shape)));
  // These are scanned whole, so each is exactly the last result of the piece before. A sum of terms
  // that are not negative then never falls, and a term of 0 never moves it.
  UOp *before = moved(tensor_scan(totals, op, cut), OP_EXPAND, in_pieces);
  UOp *whole = tensor_alu(op, SOURCES(before, within));
  // The result must be a base, as the scan was.
  whole = moved_axis(moved(whole, OP_RESHAPE, tensor_shape(padded)), OP_SHRINK, cut, zero, length);
  UOp *result = UOP(OP_CAST, whole->dtype, whole);
  tensor_info(result);
  return result;
}

// For each element of the copies that a split scatter fills and adds up, and at least for each
// copy.
enum { VALUES_PER_ELEMENT = 16, VALUES_PER_PIECE = 4096 };

// Below 2 if the scatter is better left whole. Pieces of one long list of values go to copies of a
// small target, where the order of the values does not matter.
static int64_t scatter_pieces(UOp *scatter, const Processor *processor) {
  Arg op = arg_item(scatter->arg, 0);
  UOp *values = scatter->src[1];
  int rank = tensor_view(scatter).rank;
  bool is_list =
      tensor_view(values).rank == 1 || (rank == 1 && !tensor_is_implicit(scatter->src[2]));
  if (!is_list || op.kind != ARG_OP || arg_item(scatter->arg, 1).bits || rank == MAX_RANK ||
      (op.bits == OP_MUL && dtype_is_float(scatter->dtype)))
    return 0;
  Wide each = MAX((Wide)VALUES_PER_ELEMENT * tensor_size(scatter), VALUES_PER_PIECE);
  return (int64_t)MIN(size_min(tracker_size(values->tensor->tracker)) / each,
                      processor->is_gpu ? processor->fewest_threads : PIECES);
}

// Whether the value is what a scatter by these offsets replaces.
static bool is_replaced(UOp *value, UOp *target, UOp *offsets) {
  const UOp *counter = offsets->tensor->base;
  return value->tensor->base == target->tensor->base && tensor_is_whole(target) &&
         value->tensor->tracker == offsets->tensor->tracker &&
         !tracker_has_mask(value->tensor->tracker) && tensor_is_generated(counter) &&
         counter->src[1]->op == OP_IOTA;
}

// `x[part] += y` combines as it stores, where the sums would have had to be put aside first.
static UOp *as_combining(UOp *scatter) {
  UOp *target = scatter->src[0], *values = scatter->src[1];
  bool is_update = scatter->source_count == 3 && arg_item(scatter->arg, 0).kind == ARG_NONE &&
                   arg_item(scatter->arg, 1).bits;
  bool subtracts = values->op == OP_SUB && !dtype_is_bool(values->dtype);
  if (!is_update || (values->op != OP_ADD && values->op != OP_MUL && !subtracts) ||
      !is_replaced(values->src[0], target, scatter->src[2]))
    return NULL;
  UOp *operand = subtracts ? tensor_alu(OP_NEG, values->src + 1, 1) : values->src[1];
  return tensor_scatter_apart(target, operand, scatter->src + 2, 1,
                              subtracts ? OP_ADD : values->op);
}

UOp *split_scatter(UOp *scatter, const Processor *processor) {
  int64_t wanted = scatter_pieces(scatter, processor);
  bool is_scalar = scatter->source_count - 2 == (uint32_t)tensor_view(scatter).rank &&
                   !tensor_is_implicit(scatter->src[scatter->source_count - 1]);
  if (wanted < 2 && is_scalar && needs_lanes(scatter->src[1], processor))
    return with_source_stored(scatter, 1);
  if (wanted < 2) return as_combining(scatter);
  View view = tensor_view(scatter);
  Op op = (Op)arg_item(scatter->arg, 0).bits;
  Size count = tracker_size(scatter->src[1]->tensor->tracker), pieces = arg_int(wanted);
  Size piece = size_apply(OP_IDIV, count, pieces), done = size_mul(piece, pieces);
  Size shape[MAX_RANK] = {pieces};
  memcpy(shape + 1, view.shape, view.rank * sizeof(Size));
  Arg device = tensor_device(scatter), copies = arg_tuple(shape, view.rank + 1);
  // Each has the values and then the indices. Those of the pieces start with the piece's number.
  UOp *cut[MAX_RANK] = {0}, *rest[MAX_RANK] = {0}, *places[MAX_RANK];
  for (int i = 0; i <= view.rank; i++) {
    UOp *list = moved(scatter->src[1 + i], OP_RESHAPE, TUPLE(count));
    cut[i] = moved(slice_axis(list, 0, arg_int(0), done), OP_RESHAPE, TUPLE(pieces, piece));
    rest[i] = slice_axis(list, 0, done, size_apply(OP_MOD, count, pieces));
    places[i] = tensor_positions(device, copies, i);
  }
  UOp *values = cut[0], *nothing = tensor_literal(device, neutral(op, scatter->dtype), copies);
  cut[0] = tensor_positions(device, TUPLE(pieces, piece), 0);
  UOp *partials = tensor_scatter(nothing, values, cut, view.rank + 1, op);
  UOp *target = tensor_scatter(scatter->src[0], rest[0], rest + 1, view.rank, op);
  return tensor_scatter(target, partials, places + 1, view.rank, op);
}
