// Every stored member of a job is compared, unless this file names it as one that does not count.
// So a new member can at worst cost time, and never gives a sweep its first job's value.
#include "gpuherd/model/jobs/same_terms.hpp"

#include <type_traits>

namespace gpuherd {
namespace {

// `ignored` are members of `one`, and are known by their addresses.
template <class Struct>
bool are_equal_except(const Struct& one, const Struct& other, const auto&... ignored) {
  const auto agree = [&]<class Member>(const Member& own, const Member& others) {
    // The caller compares the work, since kernel jobs have no equality.
    if constexpr (std::is_same_v<Member, decltype(JobSpec::work)>) {
      return true;
    } else {
      return ((static_cast<const void*>(&own) == &ignored) || ...) || own == others;
    }
  };
  const auto ones = Struct::fields(one);
  const auto others = Struct::fields(other);
  return [&]<std::size_t... Index>(std::index_sequence<Index...> /*indices*/) {
    return (agree(std::get<Index>(ones), std::get<Index>(others)) && ...);
  }(std::make_index_sequence<std::tuple_size_v<decltype(ones)>>());
}

// Such calls can run in the same warm process.
bool start_alike(const CommandWork& one, const CommandWork& other) {
  const PythonCall& call = *one.call;
  return one.arguments == other.arguments && one.variables == other.variables &&
         one.folder == other.folder && call.source() == other.call->source() &&
         are_equal_except(call, *other.call, call.function, call.kwargs);
}

}  // namespace

// This runs for each of a million jobs. Inlining lets the compiler drop the tests of addresses.
[[gnu::flatten]] bool have_same_terms(const JobSpec& one, const JobSpec& other) {
  const auto* work = std::get_if<CommandWork>(&one.work);
  const auto* others = std::get_if<CommandWork>(&other.work);
  if (work == nullptr || others == nullptr || work->call.has_value() != others->call.has_value())
    return false;
  if (work->call && (one.group != other.group || !start_alike(*work, *others))) return false;
  if (work->has_auto_memory() && base_name(one.name) != base_name(other.name)) return false;
  if (!work->shell && work->arguments.at(0) != others->arguments.at(0)) return false;
  return one.on_end.command.empty() == other.on_end.command.empty() &&
         are_equal_except(one, other, one.name, one.parameters, one.group, one.on_end) &&
         are_equal_except(*work, *others, work->arguments, work->variables, work->on_behalf_of,
                          work->shell, work->call, work->log, work->fills_id);
}

}  // namespace gpuherd
