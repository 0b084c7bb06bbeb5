#include "gpuherd/jobfile/job_reader.hpp"

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

void refuse_keys_of_other_sorts(const JsonValue& job, JobSort sort) {
  constexpr std::array kNames{"commands", "calls", "jobs of steps", "kernel jobs"};
  for (const JsonValue& member : job.items) {
    if (member.kind == Kind::null || takes_key(sort, member.key)) continue;
    const auto* owner = std::ranges::find_if(
        kJobSorts, [&](JobSort other) { return takes_key(other, member.key); });
    if (takes_key(JobSort::kernel, member.key))
      owner = std::ranges::find(kJobSorts, JobSort::kernel);
    throw JsonError(member.key_offset,
                    fmt::format(R"("{}" is for {}, and this job has {}"{}")", member.key,
                                kNames.at(owner - kJobSorts.begin()),
                                sort == JobSort::steps ? "" : "a ", name_of(sort)));
  }
}

std::string read_keywords(const JsonValue& object) {
  if (object.kind != Kind::object) fail_type(object, R"(an object such as {"batch": 64})");
  return json_text(object);
}

}  // namespace

std::optional<JobSort> sort_of(const JsonValue& job) {
  for (const JobSort sort : kJobSorts) {
    if (find_member(job, name_of(sort)) != nullptr) return sort;
  }
  return std::nullopt;
}

JobSpec JobReader::read(const JsonValue& job) {
  const std::optional<JobSort> sort = sort_of(job);
  if (!sort)
    fail_at(job, R"(this job needs a "command", a "call", "steps", or a "kernel" such as "sqrt")");
  refuse_keys_of_other_sorts(job, *sort);
  const JsonValue& work = *find_member(job, name_of(*sort));
  JobSpec spec;
  if (sort == JobSort::kernel) {
    spec.work = kernels_.read_kernel_job(job, work);
  } else if (sort == JobSort::steps) {
    spec.work = kernels_.read_steps_job(job, work);
  } else {
    spec.work = sort == JobSort::call ? read_call(job, work) : read_command(work);
  }

  if (const JsonValue* name = find_member(job, "name")) spec.name = read_word(*name);
  if (const JsonValue* held = find_member(job, "held")) spec.held = read_bool(*held);
  return spec;
}

std::string JobReader::default_name(const JsonValue& job) {
  if (const JsonValue* command = find_member(job, "command")) {
    return command->items.empty() ? default_name_of_text(command->text)
                                  : default_name_of_file(command->items[0].text);
  }
  if (const JsonValue* call = find_member(job, "call")) return PythonCall{call->text}.name();
  if (const JsonValue* steps = find_member(job, "steps")) {
    const auto first = std::ranges::find_if(
        steps->items, [](const JsonValue& step) { return find_member(step, "kernel") != nullptr; });
    return first != steps->items.end() ? default_name(*first) : "steps";
  }
  const JsonValue* kernel = find_member(job, "kernel");
  const JsonValue* entry = kernel != nullptr ? find_member(*kernel, "entry") : nullptr;
  if (entry != nullptr) return entry->text;
  return kernel != nullptr ? to_lower(kernel->text) : "";
}

CommandWork JobReader::read_command(const JsonValue& command) const {
  CommandWork work{.folder = folder_};
  if (command.kind == Kind::string) {
    work.set_text(read_string(command), "");
  } else if (command.kind == Kind::list && !command.items.empty()) {
    read_string(command.items[0]);
    work.arguments = read_words(command);
  } else {
    fail_type(command, "a string for the shell, or a list of a program and its arguments");
  }
  return work;
}

CommandWork JobReader::read_call(const JsonValue& job, const JsonValue& function) const {
  PythonCall call{read_function_name(function)};
  if (const JsonValue* keywords = find_member(job, "kwargs"))
    call.kwargs = read_keywords(*keywords);
  return {.arguments = {kDefaultPython}, .folder = folder_, .call = std::move(call)};
}

}  // namespace gpuherd
