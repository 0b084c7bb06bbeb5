#include "gpuherd/jobfile/job_terms.hpp"

#include "gpuherd/model/jobs/job_keys.hpp"

namespace gpuherd {

JobEdit read_terms(const JsonValue& job, const std::string& folder) {
  JobEdit edit;
  for (const JsonValue& value : job.items) {
    const JobKey& key = key_named(value.key);
    if (!key.is_term()) continue;
    if (value.kind != JsonValue::Kind::null) {
      edit.set(key.name, key.type.read({value, key.type, job, folder}));
    } else if (key.unset_by != JobKey::UnsetBy::nothing) {
      edit.set(key.name, {});
    }
  }
  return edit;
}

std::vector<std::string> term_keys() {
  std::vector<std::string> names;
  for (const JobKey& key : job_keys()) {
    if (key.is_term()) names.emplace_back(key.name);
  }
  return names;
}

}  // namespace gpuherd
