#include "gpuherd/model/jobs/steps.hpp"

#include <numeric>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/call_checks.hpp"

namespace gpuherd {
namespace {

// What a member of a team may hold of an array beyond its share of the rows.
std::uint64_t margin_of(const KernelCall& call, const BoundArray& array) {
  if (!is_split(array.role) || !call.geometry.is_split()) return array.bytes();
  const std::uint64_t block = call.geometry.block.back();
  const std::uint64_t last = (call.rows() - 1) / block * block;
  const Intervals at_ends = united(call.held_bytes(array, {0, std::min(block, call.rows())}),
                                   call.held_bytes(array, {last, call.rows()}));
  const Planes planes = array.planes();
  const std::uint64_t halos =
      planes.count * std::min(array.use.halo, planes.rows) * planes.row_bytes;
  // Each piece takes whole pages.
  const std::uint64_t pages =
      planes.count > 1 || array.use.wrap ? (planes.count + 1) * 2 * kLargestPage : 0;
  return std::min(total_size(at_ends) + halos + pages, array.bytes());
}

class StepChecker {
 public:
  StepChecker(const StepList& list, const std::vector<BoundArgument>& arrays)
      : list_(list), arrays_(arrays) {}

  [[nodiscard]] const BoundArray& array(std::uint64_t position) const {
    const auto* found =
        position < arrays_.size() ? std::get_if<BoundArray>(&arrays_[position]) : nullptr;
    if (found == nullptr) fail("steps take only the job's own arrays");
    return *found;
  }

  void operator()(const Swap& swap) const {
    const BoundArray& one = array(swap.one);
    const BoundArray& other = array(swap.other);
    if (swap.one == swap.other) fail("\"{}\" is swapped with itself", list_.names[swap.one]);
    if (std::tie(one.rows, one.row_elements, one.dtype) !=
        std::tie(other.rows, other.row_elements, other.dtype)) {
      fail(R"("{}" and "{}" differ in shape or type, and cannot be swapped)", list_.names[swap.one],
           list_.names[swap.other]);
    }
  }

  void operator()(KernelCall& call) const {
    if (call.is_built_in()) fail("steps take kernels of your own, not {}", call.kernel);
    for (BoundArgument& argument : call.arguments) {
      if (auto* used = std::get_if<BoundArray>(&argument)) resolve(*used);
    }
    settle_split(call);
    refuse_aliases(call);
    const bool takes_count = !call.geometry.has_grid();
    if (takes_count) give_grid(call);
    complete_call(call);
    if (takes_count) call.geometry.is_exact = false;
  }

 private:
  void resolve(BoundArray& used) const {
    const BoundArray& named =
        array(used.storage == BoundArray::Storage::named ? used.share.value : UINT64_MAX);
    used.dtype = used.stored = named.dtype;
    const std::uint64_t elements = named.rows * named.row_elements;
    // The job does not know how many bytes a record has.
    const bool is_counted = named.dtype != Dtype::record;
    if (used.rows > 0 &&
        (elements % used.rows != 0 || (is_counted && elements / used.rows != used.row_elements))) {
      fail("\"{}\" has {}, and cannot be viewed as {} of {}", list_.names[used.share.value],
           counted(elements, is_counted ? "element" : "byte"), counted(used.rows, "row"),
           with_commas(used.row_elements));
    }
    if (used.rows == 0) {
      used.rows = named.rows;
      used.shape = named.shape;
    }
    used.row_elements = used.rows > 0 ? elements / used.rows : 0;
  }

  // One array is read and written, in the same place. On several devices the others would not see
  // that.
  void refuse_aliases(const KernelCall& call) const {
    call.for_each_array([&](const BoundArray& written) {
      call.for_each_array([&](const BoundArray& other) {
        if (&other == &written || other.share != written.share || !is_written(written.role) ||
            !call.geometry.is_split())
          return;
        fail(R"("{}" is written, and passed twice; pass it once as "inout", or use "split": false)",
             list_.names[written.share.value]);
      });
    });
  }

  // A kernel that takes `first` and `count` is told that its one tile is the whole.
  static void give_grid(KernelCall& call) {
    const std::uint64_t rows = call.rows();
    if (call.geometry.is_split()) call.geometry.split = Split::yes;
    call.geometry.grid = {rows};
    call.arguments.insert(call.arguments.end(),
                          {Scalar{Dtype::uint64, 0}, Scalar{Dtype::uint64, rows}});
  }

  const StepList& list_;
  const std::vector<BoundArgument>& arrays_;
};

}  // namespace

const KernelCall& StepList::widest_call() const {
  const auto width = [](const KernelCall& call) {
    return call.geometry.is_split() ? static_cast<double>(call.rows()) *
                                          static_cast<double>(call.geometry.threads_per_row())
                                    : 0;
  };
  const KernelCall* widest = nullptr;
  for_each_call([&](const KernelCall& call) {
    if (widest == nullptr || width(call) > width(*widest)) widest = &call;
  });
  if (widest == nullptr) fail("\"steps\" needs at least one kernel");
  return *widest;
}

std::vector<std::size_t> StepList::swap_groups() const {
  std::vector<std::size_t> groups(names.size());
  std::iota(groups.begin(), groups.end(), 0);
  for (const Step& step : steps) {
    if (const auto* swap = std::get_if<Swap>(&step)) {
      const auto [kept, merged] = std::minmax({groups[swap->one], groups[swap->other]});
      std::ranges::replace(groups, merged, kept);
    }
  }
  return groups;
}

void view_as(BoundArray& named, const Shape& shape) {
  const std::uint64_t elements = ArrayLayout{Dtype::uint8, shape}.elements();
  if (elements == 0) fail("a step cannot view an array in a shape without elements");
  named.rows = shape.empty() ? 1 : shape[0];
  named.row_elements = elements / named.rows;
  named.shape = shape;
}

std::vector<std::string> users_kernels(const std::string& kernel,
                                       const std::optional<StepList>& steps) {
  std::vector<std::string> ids;
  const auto add = [&](const std::string& id) {
    if (find_built_in(id) == nullptr && std::ranges::count(ids, id) == 0) ids.push_back(id);
    if (ids.size() > kMaxKernelsPerJob)
      fail("a job has at most {} different kernels", kMaxKernelsPerJob);
  };
  if (!steps) {
    add(kernel);
  } else if (steps->steps.size() > kMaxSteps) {
    fail("a job has at most {} steps", with_commas(kMaxSteps));
  } else {
    steps->for_each_call([&](const KernelCall& call) { add(call.kernel); });
  }
  return ids;
}

void complete_steps(StepList& list, const std::vector<BoundArgument>& arrays) {
  if (arrays.size() > kMaxKernelArguments || list.steps.size() > kMaxSteps)
    fail("a job has at most {} arrays and {} steps", kMaxKernelArguments, with_commas(kMaxSteps));
  if (list.repeat == 0 || list.repeat > kMaxRepeats)
    fail("\"repeat\" is 1 to {}", with_commas(kMaxRepeats));
  list.names.resize(arrays.size());
  const StepChecker checker(list, arrays);
  bool saves = false;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const BoundArray& array = checker.array(i);
    if (!is_split(array.role)) fail("an array of steps has its role in each step");
    check_size(array);
    saves |= is_written(array.role);
  }
  if (!saves) fail("nothing would be left of these steps; \"save\" an array");
  for (std::size_t i = 0; i < list.steps.size(); ++i) {
    try {
      std::visit(checker, list.steps[i]);
    } catch (const Error& error) {
      fail("step {}: {}", i + 1, error.what());
    }
  }
  std::ignore = list.widest_call();
  if (!list.until) return;
  const std::uint32_t watched = list.until->array;
  if (!is_plain_number(checker.array(watched).dtype))
    fail("\"until\" needs an array of integers, float32 or float64");
  const std::vector<std::size_t> groups = list.swap_groups();
  bool changes = false;
  list.for_each_call([&](const KernelCall& call) {
    call.for_each_array([&](const BoundArray& array) {
      changes |= is_written(array.role) && groups[array.share.value] == groups[watched];
    });
  });
  if (!changes) fail(R"("until" looks at "{}", which no step writes)", list.names[watched]);
}

TeamMemory TeamMemory::of(const StepList& list, const std::vector<BoundArgument>& arrays) {
  const std::vector<std::size_t> groups = list.swap_groups();
  // What a member may hold beyond its share; all of an array that no step cuts.
  std::vector<std::optional<std::uint64_t>> margins(arrays.size());
  std::vector<std::uint64_t> planes(arrays.size());
  list.for_each_call([&](const KernelCall& call) {
    call.for_each_array([&](const BoundArray& array) {
      const std::size_t group = groups[array.share.value];
      // Steps that cut an array along different axes leave little of it out.
      if (planes[group] == 0) planes[group] = array.planes().count;
      const std::uint64_t margin =
          planes[group] == array.planes().count ? margin_of(call, array) : array.bytes();
      margins[group] = std::max(margins[group].value_or(0), margin);
    });
  });
  if (list.until) margins[groups[list.until->array]].reset();
  TeamMemory memory;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const std::uint64_t bytes = std::get<BoundArray>(arrays[i]).bytes();
    const std::uint64_t fixed = margins[groups[i]].value_or(bytes);
    const std::uint64_t divided = fixed < bytes ? bytes : 0;
    memory.everything = std::min(memory.everything + bytes, kMaxArrayBytes);
    memory.fixed = std::min(memory.fixed + fixed, kMaxArrayBytes);
    memory.divided = std::min(memory.divided + divided, kMaxArrayBytes);
    memory.largest = std::max(memory.largest, divided);
  }
  return memory;
}

double TeamMemory::share_within(std::uint64_t room) const {
  if (room >= everything) return 1;
  return room <= fixed ? 0 : static_cast<double>(room - fixed) / static_cast<double>(divided);
}

}  // namespace gpuherd
