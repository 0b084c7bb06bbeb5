#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cstring>

#include "gpuherd/client/client.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/python/native/binding.hpp"
#include "gpuherd/python/native/shared_memory.hpp"

namespace gpuherd::python {
namespace {

Dtype dtype_named(const std::string& name) {
  const std::optional<Dtype> dtype = parse_dtype(name);
  if (!dtype) fail("kernels take no {}{}", name, suggest(name, dtype_names()));
  return *dtype;
}

using Words = std::vector<std::string>;
// A path, or else the source itself, and its compiler's options.
using Code = std::tuple<nb::bytes, std::string, Words>;

void make_source(KernelSource* source, const std::string& entry, const Code& cuda,
                 const Code& opencl, std::uint32_t block) {
  const auto path_of = [](const Code& code) {
    return std::get<1>(code).empty() ? as_text(std::get<0>(code)) : "/dev/null";
  };
  KernelSource loaded = load_kernel(
      {entry, path_of(cuda), path_of(opencl), std::get<2>(cuda), std::get<2>(opencl), block},
      current_folder());
  if (!std::get<1>(cuda).empty()) loaded.cuda.text = std::get<1>(cuda);
  if (!std::get<1>(opencl).empty()) loaded.opencl.text = std::get<1>(opencl);
  new (source) KernelSource(std::move(loaded));
}

// One connection to the dispatcher. The GIL guards what it notes on regions.
class KernelRunner {
 public:
  KernelRunner() : number_(++runners_made) {}

  Task task(const KernelSource* source) {
    return Task(source != nullptr ? client_.load(*source) : KernelHandle{std::string(kSquareRoot)});
  }

  void add_array(Task& task, const std::string& role_name, const Piece& piece,
                 const std::string& dtype_name, std::uint64_t rows, std::uint64_t row_elements) {
    std::unique_ptr<Region::Share>& share = piece.region->share;
    if (!share || share->connection != number_)
      share = std::make_unique<Region::Share>(
          Region::Share{number_, client_.share(piece.region->fd())});
    Role role = role_name == "in" ? Role::in : Role::whole;
    if (role_name == "out") role = Role::out;
    const Dtype dtype = dtype_named(dtype_name);
    task.add(BoundArray{role, BoundArray::Storage::buffer, share->memory->id, piece.offset(), rows,
                        row_elements, dtype, dtype});
  }

  // False if the dispatcher has gone. However this ends, no worker touches the arrays afterwards.
  bool run(const Task& task) {
    constexpr std::chrono::milliseconds kTimeBetweenLooks{100};
    const Future future = client_.submit(task);
    try {
      while (!future.wait_for(kTimeBetweenLooks)) check_signals();
    } catch (const nb::python_error&) {
      future.cancel();
      std::ignore = future.wait();
      throw;
    }
    if (future.wait().state == JobState::lost) return false;
    future.get();
    return true;
  }

 private:
  static inline std::atomic<std::uint64_t> runners_made{0};

  std::uint64_t number_;
  Client client_;
};

}  // namespace

void bind_kernels(nb::module_& module) {
  nb::class_<KernelSource>(module, "KernelSource").def("__init__", make_source);

  nb::class_<Task>(module, "Task")
      .def("add_scalar", [](Task& task, const std::string& dtype,
                            std::uint64_t bits) { task.add(Scalar{dtype_named(dtype), bits}); })
      .def("set_devices", [](Task& task, const Words& devices) { task.devices(devices); })
      .def("set_cuda", [](Task& task, bool cuda) { task.backend(cuda ? Api::cuda : Api::opencl); })
      .def("set_priority", [](Task& task, std::int32_t level) { task.priority(level); })
      .def("set_timeout",
           [](Task& task, const std::string& limit) { task.timeout(parse_duration(limit)); });

  nb::class_<KernelRunner>(module, "KernelRunner")
      .def("__init__",
           [](KernelRunner* runner) {
             const Unlocked unlocked;
             new (runner) KernelRunner();
           })
      .def("task", &KernelRunner::task, nb::arg("source").none())
      .def("add_array", &KernelRunner::add_array)
      .def("run", &KernelRunner::run, WithoutGil());
}

}  // namespace gpuherd::python
