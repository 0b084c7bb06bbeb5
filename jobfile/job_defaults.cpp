#include "gpuherd/jobfile/job_defaults.hpp"

#include <algorithm>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

bool has_key(const JsonValue& object, const std::string& key) {
  return std::ranges::find(object.items, key, &JsonValue::key) != object.items.end();
}

bool default_applies(const JsonValue& job, const std::string& key, JobSort sort) {
  if (!takes_key(sort, key)) return false;
  const JsonValue* kernel = find_member(job, "kernel");
  const JsonValue* input = find_member(job, "input");
  const bool is_built_in = kernel != nullptr && kernel->kind == Kind::string;
  if (key == "grid" || key == "rows_per_block" || key == "split" || key == "verify")
    return !is_built_in;
  if (key == "count") return input == nullptr;
  if (key == "input") return !has_key(job, "count");
  // A .npy file names its own type.
  if (key == "dtype" && input != nullptr && to_lower(input->text).ends_with(".npy")) return false;
  return key != "dtype" || (!has_key(job, "args") && (kernel == nullptr || kernel->items.empty()));
}

}  // namespace

JobSort sort_with(const JsonValue& job, const JsonValue* defaults) {
  const std::optional<JobSort> usual = defaults != nullptr ? sort_of(*defaults) : std::nullopt;
  return sort_of(job).value_or(usual.value_or(JobSort::kernel));
}

JsonValue with_defaults(JsonValue job, const JsonValue* defaults) {
  if (defaults == nullptr) return job;
  const JobSort sort = sort_with(job, defaults);
  for (const JsonValue& member : defaults->items) {
    const auto own = std::ranges::find(job.items, member.key, &JsonValue::key);
    if (own == job.items.end()) {
      if (default_applies(job, member.key, sort)) job.items.push_back(member);
    } else if (member.key == "env" && own->kind == Kind::object) {
      // Later variables win.
      own->items.insert(own->items.begin(), member.items.begin(), member.items.end());
    } else if (member.key == "kwargs" && own->kind == Kind::object) {
      for (const JsonValue& keyword : member.items) {
        if (!has_key(*own, keyword.key)) own->items.push_back(keyword);
      }
    }
  }
  return job;
}

}  // namespace gpuherd
