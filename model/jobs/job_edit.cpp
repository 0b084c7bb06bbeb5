#include "gpuherd/model/jobs/job_edit.hpp"

namespace gpuherd {
namespace {

template <class Value>
void replace(Value& own, const std::optional<Value>& given) {
  if (given) own = *given;
}

template <class Value>
void replace(std::optional<Value>& own, const std::optional<Value>& given) {
  if (given) own = *given != Value{} ? given : std::nullopt;
}

template <class Value>
void append(std::vector<Value>& own, const std::vector<Value>& given) {
  own.insert(own.end(), given.begin(), given.end());
}

void apply(const JobEdit::Process& edit, CommandWork& work) {
  replace(work.gpus, edit.gpus);
  replace(work.memory, edit.memory);
  if (edit.memory) work.learns_memory = edit.learns_memory;
  replace(work.preemptible, edit.preemptible);
  replace(work.host.cpus, edit.cpus);
  replace(work.host.ram, edit.ram);
  replace(work.grace, edit.grace);
  replace(work.folder, edit.folder);
  replace(work.log, edit.log);
  append(work.variables.entries, edit.variables.entries);
  if (edit.shell && work.shell) work.set_text(work.arguments.back(), *edit.shell);
  if (!work.call) return;
  replace(work.call->init, edit.init);
  if (edit.python) work.arguments = {*edit.python};
}

}  // namespace

void JobEdit::apply_to(JobSpec& job) const {
  if (auto* command = std::get_if<CommandWork>(&job.work)) apply(process, *command);
  replace(job.devices, devices);
  replace(job.model, model);
  append(job.after, after);
  append(job.after_any, after_any);
  replace(job.priority, priority);
  replace(job.retries, retries);
  replace(job.timeout, timeout);
  replace(job.group, group);
  if (on_end) job.on_end = on_end_is_per_job ? *on_end : EndHook{};
}

void JobEdit::apply_to(SweepTerms& sweep, bool names_all) const {
  replace(sweep.max_running, max_running);
  replace(sweep.max_failures, max_failures);
  if (on_end && !on_end_is_per_job) sweep.on_end = *on_end;
  if (on_end && on_end_is_per_job && names_all) sweep.on_end = {};
}

std::vector<std::string> JobEdit::placeholders() const {
  std::vector<std::string> texts = process.variables.entries;
  for (const std::optional<std::string>* text : {&process.folder, &process.log, &process.shell,
                                                 &process.init, &process.python, &model, &group})
    texts.push_back(text->value_or(""));
  if (on_end) texts.push_back(on_end->command);
  std::vector<std::string> names;
  for (const std::string& text : texts) {
    for (std::size_t at = 0; (at = text.find('{', at)) != std::string::npos; ++at) {
      const std::size_t end = text.find_first_of(":}", at);
      if (end == std::string::npos || (at > 0 && text[at - 1] == '$')) continue;
      std::string name = text.substr(at + 1, end - at - 1);
      if (name != "id") names.push_back(std::move(name));
    }
  }
  return names;
}

}  // namespace gpuherd
