// The queue's data structures, each against the plain way to do the same.
#include <set>

#include "gpuherd/dispatcher/queue/dependencies.hpp"
#include "gpuherd/scheduler/waiting_line.hpp"
#include "support/property.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kLastJob = 40;

JobId any_job() {
  return {any_between<std::uint64_t>(1, kLastJob)};
}

JobRange any_range() {
  const JobId first = any_job();
  return {first, {any_between(first.value, kLastJob)}};
}

TEST(JobSet, IsASetOfIds) {
  expect_property([] {
    JobSet runs;
    std::set<JobId> plain;
    for (int step = 0; step < 60; ++step) {
      const JobId job = any_job();
      if (any_between(0, 2) == 0) {
        runs.erase(job);
        plain.erase(job);
      } else {
        RC_ASSERT(runs.insert(job) == plain.insert(job).second);
      }
    }
    const JobRange range = any_range();
    const std::vector<JobId> within(plain.lower_bound(range.first), plain.upper_bound(range.last));
    RC_ASSERT(runs.within({range}) == to_ranges(within));
    RC_ASSERT(runs.last_within(range).value_or(JobId{}) ==
              (within.empty() ? JobId{} : within.back()));
  });
}

TEST(RangeIndex, GivesEachRangeThatHoldsAJobOnce) {
  expect_property([] {
    RangeIndex index;
    std::set<JobRange> left;
    for (int step = 0; step < 20; ++step) index.insert(*left.insert(any_range()).first);
    for (int step = 0; step < 5; ++step) {
      const JobId job = any_job();
      for (const JobRange& range : index.take_those_with(job))
        RC_ASSERT(range.contains(job) && left.erase(range) == 1U);
      for (const JobRange& range : left) RC_ASSERT(!range.contains(job));
    }
  });
}

TEST(Dependencies, FreeAWaiterAtTheFirstFailureOrTheLastSuccess) {
  expect_property([] {
    Dependencies dependencies;
    std::set<JobId> unfinished;
    for (JobId job{1}; job.value <= kLastJob; ++job)
      dependencies.add(*unfinished.insert(job).first);
    std::map<WorkId, JobRange> waiting;
    for (WorkId waiter{1}; waiter.value <= 15; ++waiter)
      dependencies.wait(waiter, {waiting[waiter] = any_range()});
    while (!unfinished.empty()) {
      const auto position = any_between<long>(0, std::ssize(unfinished) - 1);
      const JobId job = unfinished.extract(std::next(unfinished.begin(), position)).value();
      const bool succeeded = any_between(0, 20) > 0;
      dependencies.on_ended(job, succeeded);
      const auto is_free = [&](JobRange range) {
        return (!succeeded && range.contains(job)) ||
               unfinished.lower_bound(range.first) == unfinished.upper_bound(range.last);
      };
      while (const auto freed = dependencies.take_freed()) {
        RC_ASSERT(is_free(waiting.at(freed->waiter)));
        RC_ASSERT(freed->failed == (succeeded ? JobId{} : job));
        waiting.erase(freed->waiter);
      }
      for (const auto& [waiter, range] : waiting) RC_ASSERT(!is_free(range));
    }
  });
}

TEST(WaitingLine, FindsTheFirstClaimThatFits) {
  expect_property([] {
    WaitingLine line;
    std::map<Rank, std::uint64_t> plain;
    for (std::uint64_t arrival = 1; arrival <= 40; ++arrival) {
      const Rank rank{any_between(0, 2), arrival};
      line.insert({rank, {arrival}, {plain[rank] = any_between<std::uint64_t>(1, 100)}});
      if (any_between(0, 3) == 0) line.erase(plain.extract(plain.begin()).key());
    }
    const auto fits = [room = any_between<std::uint64_t>(0, 100)](const WaitingLine::Size& size) {
      return size.claim <= room;
    };
    const Rank after{any_between(0, 3), any_job().value};
    const auto expected = std::find_if(plain.upper_bound(after), plain.end(),
                                       [&](const auto& entry) { return fits({entry.second}); });
    RC_ASSERT(line.first(after, fits).value_or(WaitingLine::Entry{}).owner.value ==
              (expected == plain.end() ? 0 : expected->first.arrival));
  });
}

}  // namespace
}  // namespace gpuherd
