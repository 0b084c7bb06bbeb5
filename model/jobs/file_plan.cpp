#include "gpuherd/model/jobs/file_plan.hpp"

#include <algorithm>

#include "gpuherd/common/arrays/input_file.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

using Storage = BoundArray::Storage;

void refuse_fortran_order(const InputFile& input, const std::string& path) {
  const auto long_axes = std::ranges::count_if(input.own_shape, [](auto n) { return n > 1; });
  if (input.layout.fortran_order && long_axes > 1) {
    fail(
        "{} is in Fortran order, and kernels index rows in C order; save numpy.ascontiguousarray "
        "of it",
        path);
  }
}

// A later job would take the name at its word.
void check_name_fits(const std::string& output, Dtype dtype) try {
  dtype_in_name(output, dtype);
} catch (const Error& error) {
  fail("{}: {}", output, error.what());
}

class Planner {
 public:
  explicit Planner(const KernelWork& work) : layouts_(work.arguments.size()) {
    plan_.launch = {{work.kernel, {}, work.geometry, work.constants}, work.verify, work.steps};
    plan_.launch.arguments.resize(work.arguments.size());
    // Arrays that are not read come last, since they take after one that is, wherever that stands.
    for (const bool unread : {false, true}) {
      for (std::size_t i = 0; i < work.arguments.size(); ++i) {
        const auto* file = std::get_if<FileArray>(&work.arguments[i]);
        if (unread != (file != nullptr && file->read_from().empty())) continue;
        std::visit([&](const auto& argument) { this->add(i, argument); }, work.arguments[i]);
      }
    }
    complete_launch(plan_.launch);
  }

  FilePlan take() && { return std::move(plan_); }

 private:
  void add(std::size_t position, const auto& value) { plan_.launch.arguments[position] = value; }

  void add(std::size_t position, const Sequence& sequence) {
    const ArrayLayout layout{sequence.dtype, {sequence.count}};
    BoundArray array = bind(Role::in, Storage::sequence, layout, "\"count\"");
    array.stored = array.dtype;
    plan_.launch.arguments[position] = array;
  }

  void add(std::size_t position, const FileArray& file) {
    const bool is_read = !file.read_from().empty();
    const bool is_written = !file.written_to().empty();
    if (file.role == Role::inout && file.offset && file.to.empty())
      fail(R"({} has an "offset", so it cannot be written back; give it a "to")", file.path);
    InputFile input =
        is_read ? open_input(file.path, file.dtype, file.shape, file.offset, file.raw_dtype)
                : InputFile{{}, new_layout(file)};
    if (!plan_.launch.is_built_in()) refuse_fortran_order(input, file.path);
    BoundArray array = bind(file.role, is_read || is_written ? Storage::file : Storage::zeros,
                            input.layout, file.path);
    array.use = file.use;
    if (is_written && !file.raw_dtype) check_name_fits(file.written_to(), input.layout.dtype);
    plan_.launch.arguments[position] = array;

    const ArrayLayout& plain = layouts_[position].emplace(as_output(input.layout));
    if (is_read)
      plan_.files.push_back(
          {position, false, file.path, input.layout, std::move(input.fd), input.version});
    if (!is_written) return;
    plan_.files.push_back({position, true, file.written_to(), plain});
    if (is_read) plan_.files.back().layout.shape = input.own_shape;
  }

  [[nodiscard]] ArrayLayout as_output(ArrayLayout layout) const {
    layout.big_endian = false;
    layout.fortran_order &= plan_.launch.is_built_in();
    layout.data_offset = 0;
    return layout;
  }

  [[nodiscard]] ArrayLayout new_layout(const FileArray& file) const {
    const std::vector<std::uint64_t>& grid = plan_.launch.geometry.grid;
    const std::optional<ArrayLayout>& model = file.like ? layout_at(*file.like) : first_input_;
    if (!model && (!file.dtype || (!file.shape && grid.empty()))) {
      fail(R"({} needs {}"dtype", as there is no "in" array to take {} from)", file.path,
           grid.empty() ? "\"shape\" and " : "", grid.empty() ? "them" : "it");
    }
    ArrayLayout layout = model.value_or(ArrayLayout{.shape = {grid.rbegin(), grid.rend()}});
    layout.dtype = file.dtype.value_or(layout.dtype);
    layout.shape = file.shape.value_or(layout.shape);
    return layout;
  }

  [[nodiscard]] const std::optional<ArrayLayout>& layout_at(std::size_t position) const {
    if (position >= layouts_.size() || !layouts_[position])
      fail("\"like\" must name a file, or an array that comes earlier");
    return layouts_[position];
  }

  BoundArray bind(Role role, Storage storage, const ArrayLayout& layout, const std::string& name) {
    const std::uint64_t elements = layout.bytes() / size_of(layout.dtype);
    BoundArray array{role, storage,      {},           layout.data_offset, elements,
                     1,    layout.dtype, layout.dtype, layout.big_endian};
    const bool elementwise = plan_.launch.is_built_in();
    if (elementwise) {
      if (!is_plain_number(layout.dtype)) {
        const bool converts = layout.dtype == Dtype::float16 || layout.dtype == Dtype::boolean;
        fail("{} holds {}, and {} takes float32, float64 or integers{}", name,
             name_of(layout.dtype), plan_.launch.kernel,
             converts ? "; convert it with .astype(\"float32\")" : "");
      }
      if (kind_of(layout.dtype) != 'f') array.dtype = Dtype::float64;
    } else {
      array.rows = layout.shape.empty() ? 1 : layout.shape[0];
      array.row_elements = array.rows > 0 ? elements / array.rows : 0;
      array.shape = layout.shape;
    }
    if ((role == Role::in || role == Role::inout) && storage != Storage::zeros && !first_input_) {
      first_input_ = as_output(layout);
      first_input_->dtype = array.dtype;
    }
    return array;
  }

  FilePlan plan_;
  std::vector<std::optional<ArrayLayout>> layouts_;  // by position
  std::optional<ArrayLayout> first_input_;
};

}  // namespace

FilePlan plan_files(const KernelWork& work) {
  return Planner(work).take();
}

}  // namespace gpuherd
