#include "gpuherd/jobfile/job_terms.hpp"

#include <algorithm>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/argument_reader.hpp"
#include "gpuherd/jobfile/command_mistakes.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

std::uint32_t read_count(const JsonValue& value, std::int64_t least, std::int64_t most) {
  return static_cast<std::uint32_t>(read_integer(value, least, most));
}

// One so small must have lost its unit.
std::uint64_t read_claim(const JsonValue& value, const char* what) {
  const std::uint64_t bytes = read_size(value);
  if (bytes < kMiB)
    fail_at(value, "{} of {} is less than 1MiB; give a unit, as in 20GiB", counted(bytes, "byte"),
            what);
  return bytes;
}

Environment read_variables(const JsonValue& object, bool has_gpus) {
  if (object.kind != Kind::object) fail_type(object, R"(an object such as {"NAME": "value"})");
  Environment variables;
  for (const JsonValue& member : object.items) {
    if (member.key.empty() || member.key.find('=') != std::string::npos)
      throw JsonError(member.key_offset, "a variable's name cannot be empty or hold a =");
    const bool agrees = !has_gpus && is_among(member.text, {"", "-1"});
    if (std::ranges::count(kMaskVariables, member.key) > 0 && !agrees)
      blaming(member, [&] { refuse_mask(member.key); });
    variables.entries.push_back(member.key + "=" + read_word(member));
  }
  return variables;
}

std::vector<std::string> read_devices(const JsonValue& value) {
  std::vector<std::string> devices;
  for (const std::string& word : read_words(value)) {
    for (std::string& device : split(word, ',')) devices.push_back(std::move(device));
  }
  if (devices.empty()) fail_at(value, "\"devices\" is empty; leave it out for any device");
  return devices;
}

std::vector<Dependency> read_dependencies(const JsonValue& value) {
  const std::vector<std::string> names = read_words(value);
  return {names.begin(), names.end()};
}

std::string read_group(const JsonValue& value) {
  const std::string& group = read_word(value);
  if (group.empty() || group.size() > kMaxNameBytes)
    fail_at(value, "a group's name has 1 to {} bytes", kMaxNameBytes);
  if (parse_range(group))
    fail_at(value, "the group \"{0}\" would pass for an id; call it something like \"run{0}\"",
            group);
  return group;
}

class TermReader {
 public:
  TermReader(const JsonValue& job, const std::string& folder) : job_(job), folder_(folder) {}

  [[nodiscard]] JobEdit read() const {
    const auto limit = [](const JsonValue& value) { return read_count(value, 1, kMaxJobsPerFile); };
    JobEdit edit{.process = read_process()};
    take("devices", edit.devices, read_devices);
    take("model", edit.model, read_word);
    if (const JsonValue* after = find_member(job_, "after")) edit.after = read_dependencies(*after);
    if (const JsonValue* after = find_member(job_, "after_any"))
      edit.after_any = read_dependencies(*after);
    take("priority", edit.priority, [](const JsonValue& value) {
      return static_cast<std::int32_t>(read_integer(value, INT32_MIN, INT32_MAX));
    });
    take("retries", edit.retries,
         [](const JsonValue& value) { return read_count(value, 0, kMaxRetries); });
    take("timeout", edit.timeout, read_duration);
    take("group", edit.group, read_group);
    take("max_running", edit.max_running, limit);
    take("max_failures", edit.max_failures, limit);
    take("on_end", edit.on_end, [&](const JsonValue& value) {
      blaming(value, [&] { refuse_bare_dictionary(read_string(value)); });
      return EndHook{value.text, folder_};
    });
    edit.on_end_is_per_job = edit.on_end && has_job_id(edit.on_end->command);
    return edit;
  }

 private:
  [[nodiscard]] JobEdit::Process read_process() const {
    JobEdit::Process edit;
    take(
        "gpus", edit.gpus, [](const JsonValue& value) { return read_count(value, 0, kMaxDevices); },
        1);
    take("memory", edit.memory, [&](const JsonValue& value) {
      edit.learns_memory = to_lower(value.text) == "auto";
      return edit.learns_memory ? 0 : read_claim(value, "GPU memory");
    });
    take("preemptible", edit.preemptible, read_bool);
    take("cpus", edit.cpus, [](const JsonValue& value) { return read_count(value, 0, kMaxCpus); });
    take("ram", edit.ram, [](const JsonValue& value) { return read_claim(value, "RAM"); });
    take("grace", edit.grace, read_duration);
    if (const JsonValue* variables = find_member(job_, "env"))
      edit.variables = read_variables(*variables, edit.gpus != 0U);
    if (const JsonValue* folder = find_member(job_, "cwd"))
      edit.folder = read_path(*folder, folder_);
    take("log", edit.log, [&](const JsonValue& value) {
      JsonValue file = value;
      if (!file.text.ends_with('/') && file_exists(read_path(value, folder_) + "/."))
        file.text += '/';
      if (file.text.ends_with('/')) file.text += fmt::format("{}.log", kIdPlaceholder);
      return read_path(file, folder_);
    });
    take("shell", edit.shell, read_string);
    take("init", edit.init, read_function_name);
    take(
        "python", edit.python,
        [&](const JsonValue& value) {
          return read_string(value).find('/') != std::string::npos ? read_path(value, folder_)
                                                                   : value.text;
        },
        kDefaultPython);
    return edit;
  }

  template <class Value>
  void take(std::string_view key, std::optional<Value>& term, const auto& read_value,
            const std::type_identity_t<Value>& without = {}) const {
    const auto member = std::ranges::find(job_.items, key, &JsonValue::key);
    if (member != job_.items.end())
      term = member->kind == Kind::null ? without : read_value(*member);
  }

  const JsonValue& job_;
  const std::string& folder_;
};

}  // namespace

JobEdit read_terms(const JsonValue& job, const std::string& folder) {
  return TermReader(job, folder).read();
}

const std::vector<std::string>& term_keys() {
  static const std::vector<std::string> keys{
      "gpus",  "memory",      "cpus",         "ram",      "grace",      "env",
      "cwd",   "log",         "shell",        "init",     "python",     "devices",
      "model", "after",       "after_any",    "priority", "retries",    "timeout",
      "group", "max_running", "max_failures", "on_end",   "preemptible"};
  return keys;
}

std::string read_function_name(const JsonValue& value) {
  return blaming(value, [&] { return checked_function_name(read_string(value)); });
}

}  // namespace gpuherd
