#include "gpuherd/jobfile/kernel_reader.hpp"

#include <algorithm>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/jobfile/argument_reader.hpp"
#include "gpuherd/model/jobs/call_checks.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

void refuse_keys(const JsonValue& job, const std::vector<std::string>& keys, std::string_view why) {
  for (const std::string& key : keys) {
    if (const JsonValue* value = find_member(job, key)) {
      throw JsonError(value->key_offset, fmt::format("\"{}\" {}", key, why));
    }
  }
}

std::vector<std::string> read_options(const JsonValue* value) {
  if (value == nullptr) return {};
  std::vector<std::string> options =
      value->kind == Kind::string ? split(value->text, ' ') : read_words(*value);
  std::erase(options, "");
  return options;
}

// What kernel jobs and jobs of steps have in common.
KernelWork read_work(const JsonValue& job) {
  KernelWork work;
  if (const JsonValue* verify = find_member(job, "verify")) work.verify = read_bool(*verify);
  if (const JsonValue* backend = find_member(job, "backend")) {
    const std::string name = to_lower(read_string(*backend));
    if (name != "cuda" && name != "opencl") fail_type(*backend, R"("cuda" or "opencl")");
    work.api = name == "cuda" ? Api::cuda : Api::opencl;
  }
  return work;
}

// Of a job or a step, without what its kernel says.
Geometry read_geometry(const JsonValue& call) {
  Geometry geometry;
  if (const JsonValue* grid = find_member(call, "grid"))
    geometry.grid = read_lengths(*grid, 1, kMostAxes);
  if (const JsonValue* rows = find_member(call, "rows_per_block"))
    geometry.rows_per_block = read_integer(*rows, 1, kMaxArrayBytes);
  if (const JsonValue* split = find_member(call, "split"))
    geometry.split = read_bool(*split) ? Split::yes : Split::no;
  return geometry;
}

std::uint32_t position_of(const StepList& list, const JsonValue& place, const std::string& name) {
  const auto found = std::ranges::find(list.names, name);
  if (found == list.names.end())
    fail_at(place, R"("arrays" has none called "{}"{})", name, suggest(name, list.names));
  return static_cast<std::uint32_t>(found - list.names.begin());
}

std::uint32_t position_of(const StepList& list, const JsonValue& name) {
  return position_of(list, name, read_string(name));
}

// They follow the arguments of a job or a step.
void add_constants(const JsonValue& kernel, auto& call, const auto& read_one) {
  const JsonValue* constants = find_member(kernel, "constants");
  if (constants == nullptr) return;
  if (constants->kind != Kind::object)
    fail_type(*constants, R"(an object such as {"scale": {"float32": 2}})");
  for (const JsonValue& constant : constants->items) {
    call.constants.push_back({constant.key, static_cast<std::uint32_t>(call.arguments.size())});
    call.arguments.push_back(read_one(constant));
  }
}

Until read_until(const JsonValue& until, const StepList& list) {
  check_keys(until, "\"until\"", {"array", "below"});
  const JsonValue* array = find_member(until, "array");
  const JsonValue* below = find_member(until, "below");
  if (array == nullptr || below == nullptr)
    fail_type(until, R"(such as {"array": "change", "below": 1e-6})");
  return Until::of(position_of(list, *array), read_real(*below));
}

}  // namespace

KernelWork KernelReader::read_kernel_job(const JsonValue& job, const JsonValue& kernel) {
  KernelWork work = read_work(job);
  if (kernel.kind == Kind::object) {
    refuse_keys(job, {"input", "output", "count", "dtype"},
                R"(is for "sqrt"; your own kernel takes "args")");
    work.geometry = read_geometry(job);
    work.kernel = read_kernel(kernel, work.geometry, work.geometry.has_grid());
    work.arguments = read_kernel_arguments(job, folder_);
    add_constants(kernel, work,
                  [&](const JsonValue& value) { return read_constant(value, folder_); });
  } else if (const BuiltInKernel* built_in = find_built_in(to_lower(kernel.text))) {
    refuse_keys(job, {"args", "grid", "rows_per_block", "split", "verify"},
                R"(is for your own kernels; "sqrt" takes "input" and "output")");
    work.kernel = built_in->name;
    work.arguments = read_built_in_arguments(*built_in, job, folder_);
  } else {
    fail_type(kernel, R"("sqrt", or an object such as {"entry": "axpy", "cuda": "axpy.cu"})");
  }
  return work;
}

std::string KernelReader::read_kernel(const JsonValue& kernel, Geometry& geometry, bool has_grid) {
  check_keys(kernel, "a kernel",
             {"entry", "cuda", "opencl", "block", "shared_bytes", "options", "constants"});
  const JsonValue* entry = find_member(kernel, "entry");
  if (entry == nullptr) fail_at(kernel, "this kernel lacks \"entry\", the name of its function");
  KernelFiles files{read_string(*entry)};
  if (const JsonValue* path = find_member(kernel, "cuda")) files.cuda = read_path(*path, folder_);
  if (const JsonValue* path = find_member(kernel, "opencl"))
    files.opencl = read_path(*path, folder_);
  if (const JsonValue* block = find_member(kernel, "block")) {
    const bool is_list = block->kind == Kind::list;
    if (has_grid || (is_list && block->items.size() != 1)) {
      geometry.block = read_lengths(*block, 1, kMostAxes);
    } else {
      files.block = static_cast<std::uint32_t>(
          read_integer(is_list ? block->items[0] : *block, 1, kMaxBlockThreads));
    }
  }
  if (const JsonValue* bytes = find_member(kernel, "shared_bytes"))
    geometry.shared_bytes = static_cast<std::uint32_t>(read_integer(*bytes, 0, kMaxLocalBytes));
  if (const JsonValue* options = find_member(kernel, "options")) {
    const bool separate = options->kind == Kind::object;
    if (separate) check_keys(*options, "the options", {"cuda", "opencl"});
    files.cuda_options = read_options(separate ? find_member(*options, "cuda") : options);
    files.opencl_options = read_options(separate ? find_member(*options, "opencl") : options);
  }
  // The jobs of a sweep share one reading of the files.
  std::string& id = kernel_ids_[files];
  if (id.empty()) {
    kernels_.push_back(blaming(kernel, [&] { return load_kernel(files, folder_); }));
    id = kernels_.back().id();
  }
  return id;
}

KernelWork KernelReader::read_steps_job(const JsonValue& job, const JsonValue& steps) {
  KernelWork work = read_work(job);
  StepList& list = work.steps.emplace();
  read_arrays(job, work, list);
  if (read_list(steps).size() > kMaxSteps)
    fail_at(steps, "a job has at most {} steps", with_commas(kMaxSteps));
  for (const JsonValue& step : steps.items)
    list.steps.push_back(blaming(step, [&] { return read_step(step, work, list); }));
  const JsonValue* repeat = find_member(job, "repeat");
  if (repeat != nullptr) list.repeat = read_integer(*repeat, 1, kMaxRepeats);
  if (const JsonValue* until = find_member(job, "until")) {
    list.until = read_until(*until, list);
    if (repeat == nullptr) fail_at(*until, R"("until" needs "repeat", the most repeats to try)");
  }
  return work;
}

void KernelReader::read_arrays(const JsonValue& job, KernelWork& work, StepList& list) const {
  const JsonValue* arrays = find_member(job, "arrays");
  const JsonValue* save = find_member(job, "save");
  if (arrays == nullptr) fail_at(job, R"(this job lacks "arrays", such as {{"t": "start.npy"}})");
  if (save == nullptr) fail_at(job, R"(this job lacks "save", such as {{"t": "end.npy"}})");
  if (arrays->kind != Kind::object || arrays->items.size() > kMaxKernelArguments)
    fail_type(*arrays,
              fmt::format("an object of up to {} names with their arrays", kMaxKernelArguments));
  if (save->kind != Kind::object) fail_type(*save, R"(an object such as {"t": "end.npy"})");
  for (const JsonValue& array : arrays->items) list.names.push_back(array.key);
  for (const JsonValue& array : arrays->items) work.arguments.emplace_back(read_array(array, list));
  for (const JsonValue& saved : save->items) {
    auto& array = std::get<FileArray>(work.arguments[position_of(list, saved, saved.key)]);
    array.role = array.path.empty() ? Role::out : Role::inout;
    (array.path.empty() ? array.path : array.to) = read_path(saved, folder_);
  }
}

FileArray KernelReader::read_array(const JsonValue& value, const StepList& list) const {
  if (value.kind == Kind::string) return {Role::in, read_path(value, folder_)};
  check_keys(value, "an array", {"path", "like", "shape", "dtype", "offset"});
  FileArray array;
  read_layout(value, array);
  if (const JsonValue* path = find_member(value, "path")) {
    refuse_keys(value, {"like"}, "is for an array that starts as zeros");
    array.path = read_path(*path, folder_);
    return array;
  }
  refuse_keys(value, {"offset"}, "needs a \"path\"");
  if (const JsonValue* like = find_member(value, "like")) array.like = position_of(list, *like);
  if (!array.like && (!array.shape || !array.dtype))
    fail_at(value, R"(this array needs a "path", a "like", or both "shape" and "dtype")");
  return array;
}

// A table is one of the job's arrays, or else a file, which becomes one.
BoundArgument KernelReader::read_step_constant(const JsonValue& value, KernelWork& work,
                                               StepList& list) const {
  Argument constant = read_constant(value, folder_);
  if (const auto* scalar = std::get_if<Scalar>(&constant)) return *scalar;
  auto* file = std::get_if<FileArray>(&constant);
  if (file == nullptr) fail_type(value, R"(a scalar, or an array that is "whole")");
  const std::string& name = find_member(value, "whole")->text;
  if (std::ranges::count(list.names, name) == 0) {
    file->role = Role::in;
    list.names.push_back(name);
    work.arguments.push_back(std::move(constant));
  }
  return BoundArray{Role::whole, BoundArray::Storage::named, {position_of(list, value, name)}};
}

Step KernelReader::read_step(const JsonValue& step, KernelWork& work, StepList& list) {
  if (const JsonValue* swap = find_member(step, "swap")) {
    check_keys(step, "a swap", {"swap"});
    if (swap->kind != Kind::list || swap->items.size() != 2)
      fail_type(*swap, "a list of two arrays' names");
    return Swap{position_of(list, swap->items[0]), position_of(list, swap->items[1])};
  }
  refuse_keys(step, {"block", "shared_bytes", "constants"}, "belongs inside \"kernel\"");
  check_keys(step, "a step", {"kernel", "grid", "args", "rows_per_block", "split", "swap"});
  const JsonValue* kernel = find_member(step, "kernel");
  if (kernel == nullptr) fail_at(step, R"(a step needs a "kernel" or a "swap")");
  KernelCall call{.geometry = read_geometry(step)};
  // Every step is given a grid in the end.
  call.kernel = read_kernel(*kernel, call.geometry, true);
  call.arguments =
      read_step_arguments(step, [&](const JsonValue& name) { return position_of(list, name); });
  add_constants(*kernel, call,
                [&](const JsonValue& value) { return read_step_constant(value, work, list); });
  return call;
}

}  // namespace gpuherd
