#include "gpuherd/model/jobs/job_edit.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/job_keys.hpp"

namespace gpuherd {
namespace {

std::vector<std::string> texts_in(const KeyValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return {*text};
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) return *texts;
  return {};
}

}  // namespace

void JobEdit::set(std::string_view key, KeyValue value) {
  const KeyMember& member = key_named(key).member;
  if (member.set_in_edit != nullptr) {
    member.set_in_edit(*this, value);
  } else {
    terms.push_back({std::string(key), std::move(value)});
  }
}

void JobEdit::apply_to(JobSpec& job) const {
  for (const Term& term : terms) {
    const JobKey& key = key_named(term.key);
    if (key.member.set == nullptr) fail("\"{}\" cannot be changed", key.name);
    if (key.applies_to.has(sort_of(job))) key.member.set(job, term.value);
  }
  if (auto* work = std::get_if<CommandWork>(&job.work); work != nullptr && !terms.empty()) {
    if (renews_code()) work->code = pins.code_of(work->folder);
    if (has_term("container")) work->image = pins.image_of(work->container);
  }
  if (devices) job.devices = *devices;
  job.after.insert(job.after.end(), after.begin(), after.end());
  job.after_any.insert(job.after_any.end(), after_any.begin(), after_any.end());
  if (priority) job.priority = *priority;
  if (retries) job.retries = *retries;
  if (timeout) job.timeout = timeout->count() != 0 ? timeout : std::nullopt;
  if (on_end) job.on_end = on_end_is_per_job ? *on_end : EndHook{};
}

void JobEdit::apply_to(SweepTerms& sweep, bool names_all) const {
  if (max_running) sweep.max_running = *max_running;
  if (max_failures) sweep.max_failures = *max_failures;
  if (on_end && !on_end_is_per_job) sweep.on_end = *on_end;
  if (on_end && on_end_is_per_job && names_all) sweep.on_end = {};
}

bool JobEdit::has_term(std::string_view key) const {
  return std::ranges::count(terms, key, &Term::key) > 0;
}

bool JobEdit::has_job_id_in(std::string_view key) const {
  return std::ranges::any_of(terms, [&](const Term& term) {
    return term.key == key && std::ranges::any_of(texts_in(term.value), has_job_id);
  });
}

bool JobEdit::changes_processes() const {
  return std::ranges::any_of(
      terms, [](const Term& term) { return !takes_key(JobSort::kernel, term.key); });
}

std::vector<std::string> JobEdit::placeholders() const {
  std::vector<std::string> texts;
  for (const Term& term : terms) std::ranges::move(texts_in(term.value), std::back_inserter(texts));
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
