#include "gpuherd/agent/python/failing_inits.hpp"

#include <fmt/core.h>

namespace gpuherd {
namespace {

constexpr std::uint32_t kMostFailures = 3;
constexpr std::size_t kMostRecords = 1024;

}  // namespace

std::string FailingInits::why_futile(const Start& order) {
  const auto found = records_.find(order.reuse_key);
  if (found == records_.end()) return "";
  Record& record = found->second;
  if (record.failed_at < order.fresh_since) record.failures = 0;
  if (!record.failed_on.contains(order.slot.devices)) return "";
  return record.failures >= kMostFailures && record.may_succeed.empty() ? record.reason : "";
}

void FailingInits::on_started(JobId call, const Start& order) {
  const std::uint64_t reuse_key = order.reuse_key;
  if (records_.size() >= kMostRecords && !records_.contains(reuse_key))
    std::erase_if(records_, [](const auto& entry) { return entry.second.running.empty(); });
  records_[reuse_key].running.insert(call);
  orders_[call] = order;
}

void FailingInits::on_ended(JobId job, const std::string& failure, Time now) {
  const auto order = orders_.extract(job);
  if (!order) return;
  Record& record = records_.at(order.mapped().reuse_key);
  if (record.failures == 0) record.failed_on.clear();
  record.running.erase(job);
  record.may_succeed.erase(job);
  record.failures = failure.empty() ? 0 : record.failures + 1;
  if (failure.empty()) return;
  if (record.failures == kMostFailures) record.may_succeed = record.running;
  record.failed_on.insert(order.mapped().slot.devices);
  record.failed_at = now;
  record.reason =
      fmt::format("was not run, since in {} processes in a row {}", record.failures, failure);
}

}  // namespace gpuherd
