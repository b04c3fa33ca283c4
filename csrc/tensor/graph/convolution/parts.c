// A convolution of a small image, in parts that leave out the taps that meet only padding.
#include "tensor/graph/cat.h"
#include "tensor/graph/convolution/forms.h"

enum {
  MOST_PARTS = 3,  // along an axis, since each is a kernel
  IDLE_SHARE = 24, // one multiply-add in this many may as well meet padding
};

typedef struct {
  UOp *images;
  Bank bank;
  Geometry geometry;
} Job;

// Neighbouring places whose windows meet the image with the same taps.
typedef struct {
  int64_t start, end, first_tap, end_tap;
} Part;

typedef struct {
  Part items[MOST_PARTS];
  int count;    // 0 if the places are better taken together
  double saved; // as a share of the multiply-adds
} Parts;

static int64_t places_along(const Job *job, int at) {
  Slide slide = job->geometry.slides[at];
  int64_t padded =
      length_along(job->images, at).integer + slide.before.integer + slide.after.integer;
  return (padded - span_of(slide, taps_of(job->bank)[at].integer)) / slide.stride + 1;
}

static double work_of(const Job *job) {
  double work = (double)tensor_size(job->bank.filters) * most_in(tensor_view(job->images).shape, 1);
  for (int at = 0; at < job->geometry.count; at++) work *= (double)places_along(job, at);
  return work;
}

// Each `width` places have the same taps.
static Parts parts_along(const Job *job, int at, int64_t width) {
  Slide slide = job->geometry.slides[at];
  int64_t length = length_along(job->images, at).integer, taps = taps_of(job->bank)[at].integer,
          places = places_along(job, at);
  if (places / width > IDLE_SHARE) return (Parts){0};
  Parts parts = {0};
  for (int64_t place = 0; place < places; place += width) {
    int64_t first = place * slide.stride - slide.before.integer;
    Part own = {place, place + width, (int64_t)MAX(ceil_div(-first, slide.dilation), 0),
                (int64_t)MIN(ceil_div(length - first, slide.dilation), taps)};
    Part *last = &parts.items[MAX(parts.count - 1, 0)];
    if (own.first_tap >= own.end_tap) return (Parts){0};
    if (last->first_tap == own.first_tap && last->end_tap == own.end_tap)
      last->end = own.end;
    else if (parts.count == MOST_PARTS)
      return (Parts){0};
    else
      parts.items[parts.count++] = own;
    parts.saved +=
        (1 - (double)(own.end_tap - own.first_tap) / (double)taps) * (double)width / (double)places;
  }
  bool repays = parts.saved * IDLE_SHARE > 1 && parts.saved * work_of(job) > MUCH_WORK / 2.0;
  return repays ? parts : (Parts){0};
}

static Parts parts_of_rows(const Job *job) {
  bool has_rows = job->geometry.count > 1;
  for (int at = 0; at < job->geometry.count; at++)
    has_rows &= size_is_known(job->geometry.slides[at].after);
  return has_rows ? parts_along(job, 0, 1) : (Parts){0};
}

// That of the places in the sums, and of their taps in the filters.
static int axis_of(const Job *job, int at) { return 2 + job->bank.output_axes + at; }

static Job job_for(Part part, Job job, int at) {
  Slide *slide = &job.geometry.slides[at];
  int64_t start =
              part.start * slide->stride + part.first_tap * slide->dilation - slide->before.integer,
          length = (part.end - 1 - part.start) * slide->stride +
                   span_of(*slide, part.end_tap - part.first_tap);
  job.images =
      axis_narrowed(job.images, LEADING_AXES + at, arg_int(start), arg_int(start + length));
  job.bank.filters = axis_narrowed(job.bank.filters, axis_of(&job, at), arg_int(part.first_tap),
                                   arg_int(part.end_tap));
  slide->before = slide->after = arg_int(0);
  return job;
}

static UOp *summed_whole(Job job) {
  return tensor_contiguous(summed_windows(job.images, job.bank, &job.geometry));
}

static UOp *summed_in_columns(Job job, int64_t width) {
  int at = job.geometry.count - 1;
  Parts parts = width % lanes_of(&job.geometry) ? (Parts){0} : parts_along(&job, at, width);
  if (!parts.count) return summed_whole(job);
  UOp *sums[MOST_PARTS];
  for (int i = 0; i < parts.count; i++) sums[i] = summed_whole(job_for(parts.items[i], job, at));
  return tensor_cat(sums, (size_t)parts.count, axis_of(&job, at));
}

UOp *summed_in_parts(UOp *images, Bank bank, const Geometry *geometry, int64_t width) {
  Job job = {images, bank, *geometry};
  Parts parts = parts_of_rows(&job);
  if (!parts.count) return summed_whole(job);
  UOp *sums[MOST_PARTS];
  for (int i = 0; i < parts.count; i++)
    sums[i] = summed_in_columns(job_for(parts.items[i], job, 0), width);
  return tensor_contiguous(tensor_cat(sums, (size_t)parts.count, axis_of(&job, 0)));
}

double share_saved_by_parts(UOp *images, Bank bank, const Geometry *geometry) {
  return parts_of_rows(&(Job){images, bank, *geometry}).saved;
}
