// These go through the whole table, so a new key is tested as soon as it has a row.
#include "gpuherd/model/jobs/job_keys.hpp"

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/model/jobs/same_terms.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

std::string example_for(const JobKey& key) {
  using Form = KeyType::Form;
  if (key.name == "cwd") return R"("/tmp")";
  switch (key.type.form) {
    case Form::flag:
      return "true";
    case Form::integer:
      return std::to_string(key.type.most);
    case Form::size:
      return R"("3GiB")";
    case Form::duration:
      return R"("3m")";
    case Form::function:
      return R"("other:function")";
    case Form::variables:
      return R"({"A": "b"})";
    default:
      return R"("other")";
  }
}

Submission submission_with(const std::string& keys) {
  return parse_job_file("jobs.json", "[{" + keys + "}]", "/",
                        [](const std::string& /*name*/) { return true; });
}

JobSpec job_with(const std::string& keys) {
  return submission_with(keys).jobs.at(0);
}

// Calls `check` for each term, with a job that lacks it and the same job with it.
void for_each_term(JobSort sort, const auto& check) {
  const std::string work = fmt::format(R"("{}": "a:b")", name_of(sort));
  for (const JobKey& key : job_keys()) {
    if (!key.is_term() || !key.applies_to.has(sort)) continue;
    SCOPED_TRACE(key.name);
    check(key, submission_with(work),
          submission_with(fmt::format(R"({}, "{}": {})", work, key.name, example_for(key))));
  }
}

KeyValue stored_value(const JobKey& key, const Submission& submission) {
  return key.member.get(decode<JobSpec>(encode(submission.jobs.at(0))),
                        decode<SweepTerms>(encode(submission.groups.at(0).terms)));
}

TEST(JobKeys, EveryTermIsStoredAndNullBringsItsDefaultBack) {
  for (const JobSort sort : {JobSort::command, JobSort::call}) {
    for_each_term(sort, [](const JobKey& key, const Submission& plain, Submission given) {
      EXPECT_TRUE(stored_value(key, given) != stored_value(key, plain));
      if (key.unset_by == JobKey::UnsetBy::nothing) return;
      JobEdit edit;
      edit.set(key.name, {});
      edit.apply_to(given.jobs.at(0));
      edit.apply_to(given.groups.at(0).terms);
      EXPECT_TRUE(stored_value(key, given) == stored_value(key, plain));
    });
  }
}

TEST(JobKeys, AnEditRefusesWhatNoKeyTakes) {
  const auto refusal = [](const char* key, const KeyValue& value) {
    return error_of([&] {
      JobSpec job = job_with(R"("command": "a")");
      JobEdit edit;
      edit.set(key, value);
      edit.apply_to(job);
      return job;
    });
  };
  EXPECT_THAT(refusal("colour", 1), HasSubstr("no key \"colour\""));
  EXPECT_THAT(refusal("name", std::string("b")), HasSubstr("cannot be changed"));
  EXPECT_THAT(refusal("cpus", std::string("four")), HasSubstr("another type"));
  EXPECT_THAT(refusal("cpus", -1), HasSubstr("out of range"));
}

TEST(SameTerms, EveryKeyThatSchedulingGoesByCounts) {
  for (const JobSort sort : {JobSort::command, JobSort::call}) {
    for_each_term(sort, [&](const JobKey& key, const Submission& plain, const Submission& given) {
      const bool is_ignored =
          is_among(key.name, {"log", "max_running", "max_failures"}) ||
          (sort == JobSort::command && is_among(key.name, {"shell", "env", "group"}));
      EXPECT_EQ(have_same_terms(plain.jobs.at(0), given.jobs.at(0)), is_ignored);
    });
  }
}

TEST(SameTerms, TheJobsOfASweepHaveThem) {
  for (const std::string work : {R"("command": "a {i}", "env": {"I": "{i}"}, "on_end": "b {i}")",
                                 R"("call": "a:f{i}", "memory": "auto")"}) {
    const std::vector<JobSpec> jobs = submission_with(work + R"(, "sweep": {"i": [1, 2]})").jobs;
    EXPECT_TRUE(have_same_terms(jobs.at(0), jobs.at(1))) << work;
  }
  EXPECT_FALSE(have_same_terms(job_with(R"("call": "a:f")"), job_with(R"("call": "b:f")")));
  EXPECT_FALSE(have_same_terms(job_with(R"("command": "a", "memory": "auto")"),
                               job_with(R"("command": "b", "memory": "auto")")));
}

TEST(CommandString, IsStoredAloneAndSpelledWithItsShell) {
  auto work = std::get<CommandWork>(job_with(R"("command": "a b", "shell": "zsh -e")").work);
  EXPECT_THAT(work.arguments, ElementsAre("a b"));
  EXPECT_THAT(work.words(), ElementsAre("zsh", "-e", "-c", "a b"));

  // A cluster record of 0.2.0 holds this, and the job's fingerprint is made of its words.
  work = {.arguments = {"/bin/sh", "-c", "a b"}, .shell = ""};
  EXPECT_EQ(work.words(), work.arguments);
  const JobSpec submitted_today = job_with(R"("command": "a b", "name": "a")");
  work.folder = "/";
  EXPECT_EQ(work_key({"a", work}), work_key(submitted_today));
  EXPECT_EQ(std::get<CommandWork>(submitted_today.work).words(), work.arguments);
}

}  // namespace
}  // namespace gpuherd
