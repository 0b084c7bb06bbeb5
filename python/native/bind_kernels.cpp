#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cstring>
#include <map>
#include <set>

#include "gpuherd/client/client.hpp"
#include "gpuherd/client/output/notices.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/python/native/binding.hpp"
#include "gpuherd/python/native/shared_memory.hpp"
#include "gpuherd/python/native/small_arrays.hpp"

namespace gpuherd::python {
namespace {

Dtype dtype_named(const std::string& name) {
  const std::optional<Dtype> dtype = parse_dtype(name);
  if (!dtype) fail("kernels take no {}{}", name, suggest(name, dtype_names()));
  return *dtype;
}

Role role_named(const std::string& name) {
  const auto* found = std::ranges::find(kRoleNames, name);
  if (found == kRoleNames.end()) fail("an array cannot be \"{}\"", name);
  return static_cast<Role>(found - kRoleNames.begin());
}

void make_use(ArrayUse* use, std::uint64_t halo, bool wrap, std::uint64_t rows_per_block,
              std::optional<std::uint64_t> first_row, std::uint32_t axis, const std::string& op,
              const std::optional<std::string>& start) {
  const std::optional<Reduction> reduction = parse_reduction(op);
  if (!reduction) fail(R"(op must be "sum", "min" or "max", not "{}")", op);
  const std::optional<TypedNumber> number = start ? TypedNumber::parse(*start) : std::nullopt;
  if (start && !number) fail("start must be a number, not {}", *start);
  new (use) ArrayUse{halo, rows_per_block, *reduction, wrap, first_row, axis, number};
}

StepList& steps_of(Task& task) {
  std::optional<StepList>& steps = task.launch().steps;
  return steps ? *steps : steps.emplace();
}

using Words = std::vector<std::string>;
// A path, or else the source itself, and its compiler's options.
using Code = std::tuple<nb::bytes, std::string, Words>;

// With its id, which takes longer to compute than a small job to run.
struct NamedSource {
  KernelSource source;
  std::string id = source.id();
};

void make_source(NamedSource* source, const std::string& entry, const Code& cuda,
                 const Code& opencl, std::uint32_t block) {
  const auto& [cuda_path, cuda_text, cuda_options] = cuda;
  const auto& [opencl_path, opencl_text, opencl_options] = opencl;
  new (source)
      NamedSource{load_kernel({entry, as_text(cuda_path), as_text(opencl_path), cuda_options,
                               opencl_options, block, cuda_text, opencl_text},
                              current_folder())};
}

// One connection to the dispatcher. The GIL guards what it notes on regions.
class KernelRunner {
 public:
  KernelRunner() : number_(++runners_made) {}

  // Early, so that the calls that are under way can still load their kernels.
  [[nodiscard]] bool is_full() const { return loaded_.size() >= kMaxKernelsPerClient / 2; }

  Task task(const NamedSource* named) {
    if (named == nullptr) return Task({std::string(kSquareRoot)});
    auto known = loaded_.find(named->id);
    if (known == loaded_.end())
      known = loaded_.emplace(named->id, client_.load(named->source)).first;
    return Task(known->second);
  }

  // With neither piece it is zeros.
  void add_array(Task& task, const std::string& role, const Piece* from, const Piece* to,
                 const std::string& dtype_name, std::uint64_t rows, std::uint64_t row_elements,
                 const Shape& shape, const ArrayUse& use) {
    const Dtype dtype = dtype_named(dtype_name);
    BoundArray array{role_named(role),
                     BoundArray::Storage::zeros,
                     {},
                     0,
                     rows,
                     row_elements,
                     dtype,
                     dtype,
                     false,
                     use};
    array.shape = shape;
    if (const Piece* first = from != nullptr ? from : to) {
      array.storage = BoundArray::Storage::buffer;
      array.share = id_of(*first);
      array.offset = first->offset();
    }
    if (from != nullptr && to != nullptr) {
      array.to_share = id_of(*to);
      array.to_offset = to->offset();
    }
    task.add(array);
  }

  // Nothing if the dispatcher has gone. However this ends, no worker touches the arrays afterwards.
  std::optional<Result> run(const Task& task) {
    constexpr std::chrono::milliseconds kTimeBetweenLooks{100};
    constexpr int kLooksBeforeAsking = 20;
    const Future future = client_.submit(task);
    try {
      for (int looks = 1; !future.wait_for(kTimeBetweenLooks); ++looks) {
        check_signals();
        if (looks == kLooksBeforeAsking) tell_of_pause();
      }
    } catch (const nb::python_error&) {
      future.cancel();
      std::ignore = future.wait();
      throw;
    }
    if (future.wait().state == JobState::lost) return std::nullopt;
    future.get();
    return future.wait();
  }

  // The last of `arguments` is the output. False, with nothing done, unless all are small and
  // plain.
  bool run_on_copies(Task& task, const nb::tuple& arguments) {
    if (spare_scratch_.empty()) spare_scratch_.push_back(allocate_array(SmallArrays::kBytes));
    const ShareId id = id_of(spare_scratch_.back());
    // Other threads may come here while this one waits.
    Piece scratch = std::move(spare_scratch_.back());
    spare_scratch_.pop_back();
    SmallArrays copies(scratch.bytes, id);
    const bool has_run = copies.add_all(task, arguments) && [&] {
      const Unlocked unlocked;
      return run(task).has_value();
    }();
    if (has_run) copies.copy_back();
    spare_scratch_.push_back(std::move(scratch));
    return has_run;
  }

 private:
  void tell_of_pause() const {
    try {
      Queue queue(folder_);
      tell_if_paused(queue);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job's own outcome will tell
    }
  }

  ShareId id_of(const Piece& piece) {
    std::unique_ptr<Region::Registration>& known = piece.region->registration;
    if (!known || known->connection != number_)
      known = std::make_unique<Region::Registration>(
          Region::Registration{number_, client_.share(piece.region->fd())});
    return known->memory->id;
  }

  static inline std::atomic<std::uint64_t> runners_made{0};

  std::uint64_t number_;
  StateFolder folder_ = StateFolder::from_environment();
  Client client_{folder_};
  std::map<std::string, KernelHandle> loaded_;
  std::vector<Piece> spare_scratch_;
};

}  // namespace

void bind_kernels(nb::module_& module) {
  nb::class_<NamedSource>(module, "KernelSource").def("__init__", make_source);

  nb::class_<ArrayUse>(module, "ArrayUse")
      .def("__init__", make_use, nb::arg("halo"), nb::arg("wrap"), nb::arg("rows_per_block"),
           nb::arg("first_row").none(), nb::arg("axis"), nb::arg("op"), nb::arg("start").none());

  nb::class_<Task>(module, "Task")
      .def("may_read_next", &Task::may_read_next)
      .def("make_last_constant",
           [](Task& task, const std::string& name) { task.make_last_constant(name); })
      .def("add_scalar",
           [](Task& task, const std::string& dtype, const nb::bytes& value, bool is_step) {
             Scalar scalar = Scalar::of(dtype_named(dtype), bytes_of(as_text(value)));
             scalar.is_step = is_step;
             task.add(scalar);
           })
      .def("add_local", [](Task& task, std::uint32_t bytes) { task.local(bytes); })
      .def("add_named",
           [](Task& task, const std::string& role, std::uint32_t position, const ArrayUse& use,
              const std::optional<Shape>& shape) {
             BoundArray array{.role = role_named(role),
                              .storage = BoundArray::Storage::named,
                              .share = {position},
                              .use = use};
             if (shape) view_as(array, *shape);
             task.add(array);
           })
      .def(
          "set_geometry",
          [](Task& task, const Shape& grid, const Shape& block, std::uint64_t rows_per_block,
             std::uint32_t shared_bytes, std::optional<bool> split) {
            task.launch().geometry = {grid, block, rows_per_block, shared_bytes};
            if (split) task.split(*split);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("add_step",
           [](Task& task, Task& step) {
             steps_of(task).steps.emplace_back(static_cast<KernelCall&>(step.launch()));
           })
      .def("add_swap",
           [](Task& task, std::uint32_t one, std::uint32_t other) {
             steps_of(task).steps.emplace_back(Swap{one, other});
           })
      .def("set_repeats",
           [](Task& task, const Words& names, std::uint64_t repeat) {
             steps_of(task).names = names;
             steps_of(task).repeat = repeat;
           })
      .def("set_until", [](Task& task, std::uint32_t array,
                           double below) { steps_of(task).until = Until::of(array, below); })
      .def("set_verify", [](Task& task, bool verify) { task.verify(verify); })
      .def("set_devices", [](Task& task, const Words& devices) { task.devices(devices); })
      .def("set_cuda", [](Task& task, bool cuda) { task.backend(cuda ? Api::cuda : Api::opencl); })
      .def("set_priority", [](Task& task, std::int32_t level) { task.priority(level); })
      .def("set_timeout",
           [](Task& task, const std::string& limit) { task.timeout(parse_duration(limit)); });

  nb::class_<StepsSummary>(module, "StepsSummary")
      .def_ro("repeats", &StepsSummary::repeats)
      .def_ro("reached_until", &StepsSummary::reached_until)
      .def_ro("exchanged_bytes", &StepsSummary::exchanged_bytes);

  nb::class_<Result>(module, "KernelResult")
      .def_ro("steps", &Result::steps)
      .def_ro("warnings", &Result::warnings);

  nb::class_<KernelRunner>(module, "KernelRunner")
      .def("__init__",
           [](KernelRunner* runner) {
             const Unlocked unlocked;
             new (runner) KernelRunner();
           })
      .def("is_full", &KernelRunner::is_full)
      .def("task", &KernelRunner::task, nb::arg("source").none())
      .def("add_array", &KernelRunner::add_array, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("run_on_copies", &KernelRunner::run_on_copies)
      .def("run", &KernelRunner::run, WithoutGil());
}

}  // namespace gpuherd::python
