#include "gpuherd/common/jobs/file_plan.hpp"

#include <algorithm>

#include "gpuherd/common/arrays/input_file.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

using Storage = BoundArray::Storage;

class Planner {
 public:
  explicit Planner(const KernelWork& work) {
    plan_.launch.kernel = work.kernel;
    plan_.launch.arguments.resize(work.arguments.size());
    // Outputs come last, since they take after the first input wherever that stands.
    for (const bool outputs : {false, true}) {
      for (std::size_t i = 0; i < work.arguments.size(); ++i) {
        const auto* file = std::get_if<FileArray>(&work.arguments[i]);
        if (outputs != (file != nullptr && file->role == Role::out)) continue;
        std::visit([&](const auto& argument) { add(i, argument); }, work.arguments[i]);
      }
    }
    check_launch(plan_.launch);
  }

  FilePlan take() && { return std::move(plan_); }

 private:
  void add(std::size_t position, const Scalar& scalar) {
    plan_.launch.arguments[position] = scalar;
  }

  void add(std::size_t position, const Sequence& sequence) {
    const ArrayLayout layout{sequence.dtype, {sequence.count}};
    BoundArray array = bind(Role::in, Storage::sequence, layout, "\"count\"");
    array.stored = array.dtype;
    plan_.launch.arguments[position] = array;
  }

  void add(std::size_t position, const FileArray& file) {
    InputFile opened = file.role == Role::out ? InputFile{{}, output_layout(file)}
                                              : open_input(file.path, file.dtype, file.shape);
    plan_.launch.arguments[position] = bind(file.role, Storage::file, opened.layout, file.path);
    plan_.files.push_back(
        {position, file.role, file.path, opened.layout, std::move(opened.fd), opened.version});
  }

  [[nodiscard]] ArrayLayout output_layout(const FileArray& file) const {
    if (!first_input_ && (!file.shape || !file.dtype)) {
      fail("{} needs \"shape\" and \"dtype\", as there is no \"in\" array to take them from",
           file.path);
    }
    ArrayLayout layout = first_input_.value_or(ArrayLayout{});
    layout.dtype = file.dtype.value_or(layout.dtype);
    layout.shape = file.shape.value_or(layout.shape);
    return layout;
  }

  BoundArray bind(Role role, Storage storage, const ArrayLayout& layout, const std::string& name) {
    BoundArray array{role, storage,      {},           layout.data_offset, layout.elements(),
                     1,    layout.dtype, layout.dtype, layout.big_endian};
    const bool elementwise = plan_.launch.is_built_in();
    if (elementwise) {
      if (layout.dtype == Dtype::float16) {
        fail(
            "{} holds float16, and {} takes float32, float64 or integers; convert it with "
            ".astype(\"float32\")",
            name, plan_.launch.kernel);
      }
      if (kind_of(layout.dtype) != 'f') array.dtype = Dtype::float64;
    } else if (!layout.shape.empty()) {
      const auto long_axes = std::ranges::count_if(layout.shape, [](auto n) { return n > 1; });
      if (layout.fortran_order && long_axes > 1) {
        fail(
            "{} is in Fortran order, and kernels index rows in C order; save "
            "numpy.ascontiguousarray of it",
            name);
      }
      array.rows = layout.shape[0];
      array.row_elements = array.rows > 0 ? layout.elements() / array.rows : 0;
    }
    if (role == Role::in && !first_input_) {
      first_input_ = ArrayLayout{array.dtype, layout.shape, elementwise && layout.fortran_order};
    }
    return array;
  }

  FilePlan plan_;
  std::optional<ArrayLayout> first_input_;
};

}  // namespace

FilePlan plan_files(const KernelWork& work) {
  return Planner(work).take();
}

}  // namespace gpuherd
