#include "gpuherd/agent/python/failing_inits.hpp"

#include <fmt/core.h>

namespace gpuherd {
namespace {

constexpr std::uint32_t kMostFailures = 3;
constexpr std::size_t kMostRecords = 1024;

}  // namespace

std::string FailingInits::why_futile(std::uint64_t reuse_key, Time fresh_since) {
  const auto found = records_.find(reuse_key);
  if (found == records_.end()) return "";
  Record& record = found->second;
  if (record.failed_at < fresh_since) record.failures = 0;
  return record.failures >= kMostFailures && record.may_succeed.empty() ? record.reason : "";
}

void FailingInits::on_started(JobId call, std::uint64_t reuse_key) {
  if (records_.size() >= kMostRecords && !records_.contains(reuse_key))
    std::erase_if(records_, [](const auto& entry) { return entry.second.running.empty(); });
  records_[reuse_key].running.insert(call);
  kinds_[call] = reuse_key;
}

void FailingInits::on_ended(JobId job, const std::string& failure, Time now) {
  const auto kind = kinds_.extract(job);
  if (!kind) return;
  Record& record = records_.at(kind.mapped());
  record.running.erase(job);
  record.may_succeed.erase(job);
  record.failures = failure.empty() ? 0 : record.failures + 1;
  if (failure.empty()) return;
  if (record.failures == kMostFailures) record.may_succeed = record.running;
  record.failed_at = now;
  record.reason =
      fmt::format("was not run, since in {} processes in a row {}", record.failures, failure);
}

}  // namespace gpuherd
