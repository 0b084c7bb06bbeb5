#include "gpuherd/client/leases.hpp"

#include <algorithm>

#include <boost/container_hash/hash.hpp>

#include "gpuherd/common/posix/poll.hpp"

namespace gpuherd {
namespace {

// With more than this in each of its rings, a client can use another device.
constexpr std::chrono::milliseconds kCrowded{1};

// Each may bring descriptors, which must not pile up before a program that is not yet waiting.
constexpr std::size_t kMostUnansweredAsks = 16;

std::size_t hash_of_form(const RunOnBuffers& request) {
  std::size_t hash = std::hash<std::string>()(request.launch.kernel);
  boost::hash_combine(hash, most_rows_like(request.launch));
  boost::hash_combine(hash, request.priority);
  boost::hash_combine(hash, request.api ? static_cast<int>(*request.api) : -1);
  boost::hash_combine(hash, request.devices);
  request.launch.for_each_array([&](const BoundArray& array) {
    for (const std::uint64_t part :
         {array.share.value, array.row_elements, static_cast<std::uint64_t>(array.dtype)})
      boost::hash_combine(hash, part);
  });
  for (const BoundArgument& argument : request.launch.arguments) {
    if (const auto* scalar = std::get_if<Scalar>(&argument))
      boost::hash_combine(hash, magnitude_of(*scalar));
  }
  return hash;
}

bool is_alike(const BoundArray& a, const BoundArray& b) {
  return a.share == b.share && a.role == b.role && a.storage == b.storage && a.dtype == b.dtype &&
         a.row_elements == b.row_elements && a.use == b.use;
}

bool is_alike(const Scalar& a, const Scalar& b) {
  return a.dtype == b.dtype && a.wide == b.wide && a.is_step == b.is_step &&
         (a.bits == b.bits || magnitude_of(a) == magnitude_of(b));
}

}  // namespace

bool Leases::Form::condense(const RunOnBuffers& other, SmallJob& job) const {
  const Launch& own = request.launch;
  const Launch& launch = other.launch;
  if (launch.kernel != own.kernel || launch.arguments.size() != own.arguments.size() ||
      launch.geometry != own.geometry || launch.verify || launch.steps ||
      !launch.constants.empty() || other.timeout || other.priority != request.priority ||
      other.api != request.api || other.devices != request.devices)
    return false;
  job = {.form = id};
  for (std::size_t i = 0; i < own.arguments.size(); ++i) {
    const BoundArgument& argument = launch.arguments[i];
    if (argument.index() != own.arguments[i].index()) return false;
    if (const auto* scalar = std::get_if<Scalar>(&argument)) {
      if (!is_alike(*scalar, std::get<Scalar>(own.arguments[i]))) return false;
      job.values.at(i) = scalar->bits;
      continue;
    }
    const auto& array = std::get<BoundArray>(argument);
    if (job.rows == 0) job.rows = array.rows;
    if (array.rows == 0 || array.rows != job.rows || !is_alike(array, *own.array_at(i)))
      return false;
    job.values.at(i) = array.offset;
  }
  return job.rows <= most_rows;
}

Leases::Lease* Leases::Form::soonest() const {
  if (leases.empty()) return nullptr;
  if (devices == 1) return leases.front();
  const auto finish_on = [](const Lease* lease) {
    const std::uint64_t ahead = lease->collected + lease->jobs.size() - lease->ring.done();
    return lease->ring.time_per_job() * std::min<std::uint64_t>(ahead + 1, kMaxBufferJobsPerClient);
  };
  Lease* best = *std::ranges::min_element(leases, {}, finish_on);
  return leases.size() < devices && finish_on(best) > kCrowded && !best->jobs.empty() ? nullptr
                                                                                      : best;
}

// Null for the first job of a form, since many a job has no second.
Leases::Form* Leases::find_form(const RunOnBuffers& request, SmallJob& job) {
  if (latest_form_ != nullptr && latest_form_->condense(request, job)) return latest_form_;
  if (request.timeout || !is_small_job(request.launch)) return nullptr;
  latest_form_ = nullptr;
  if (forms_.size() > kMaxForms) forms_.clear();
  Form& form = forms_[hash_of_form(request)];
  if (form.id != FormId{} && form.condense(request, job)) return latest_form_ = &form;
  form = {++last_form_id_, request, most_rows_like(request.launch)};
  return nullptr;
}

std::optional<RunOnBuffers> Leases::submit(const RunOnBuffers& request, Ticket ticket,
                                           const std::shared_ptr<Result>& result) {
  SmallJob job;
  const Form* form = find_form(request, job);
  job.ticket = ticket;
  if (Lease* lease = form != nullptr ? form->soonest() : nullptr;
      lease != nullptr && lease->ring.push(job, lease->collected + lease->jobs.size())) {
    lease->jobs.push_back({ticket, job.rows, result});
    ++jobs_under_way_;
    return std::nullopt;
  }
  RunOnBuffers sent = request;
  // The worker takes the form's limit of rows from the job that wins the lease.
  if (form != nullptr && most_rows_like(request.launch) == form->most_rows &&
      unanswered_asks_++ < kMostUnansweredAsks)
    sent.form = form->id;
  return sent;
}

bool Leases::is_under_way(Ticket ticket) const {
  return std::ranges::any_of(leases_, [&](const Lease& lease) {
    return std::ranges::binary_search(lease.jobs, ticket, {}, &Job::ticket);
  });
}

Ticket Leases::oldest_under_way(Ticket limit) const {
  for (const Lease& lease : leases_) {
    if (!lease.jobs.empty()) limit = std::min(limit, lease.jobs.front().ticket);
  }
  return limit;
}

bool Leases::is_any_ending() const {
  return std::ranges::any_of(leases_, [](const Lease& lease) { return lease.ring.is_closed(); });
}

void Leases::forget_forms_with(ShareId buffer) {
  latest_form_ = nullptr;
  std::erase_if(forms_, [&](const auto& entry) {
    bool has_it = false;
    entry.second.request.launch.for_each_array(
        [&](const BoundArray& array) { has_it |= array.share == buffer; });
    return has_it;
  });
}

bool Leases::has_results() const {
  return std::ranges::any_of(
      leases_, [](const Lease& lease) { return lease.ring.done() != lease.collected; });
}

bool Leases::may_spin() const {
  return std::ranges::any_of(leases_, [](const Lease& lease) {
    return lease.terms.may_spin && lease.ring.submitted() != lease.collected;
  });
}

bool Leases::sleep(int socket, std::chrono::steady_clock::time_point deadline) {
  std::vector<pollfd> events{{socket, POLLIN, 0}};
  for (Lease& lease : leases_) {
    lease.ring.announce_sleep(Ring::Side::client);
    events.push_back({lease.ring.bell(), POLLIN, 0});
  }
  if (!has_results()) poll_until(events, deadline);
  auto event = events.begin();
  for (Lease& lease : leases_) lease.ring.wake_up(Ring::Side::client, (++event)->revents != 0);
  return events.front().revents != 0;
}

void Leases::collect_results() {
  unanswered_asks_ = 0;
  for (Lease& lease : leases_) {
    for (const std::uint64_t done = lease.ring.done();
         lease.collected < done && !lease.jobs.empty(); ++lease.collected) {
      const Job& job = lease.jobs.front();
      job.result->shares.push_back({lease.terms.device, job.rows});
      job.result->state = JobState::succeeded;
      lease.jobs.pop_front();
      --jobs_under_way_;
    }
  }
}

void Leases::add(const LeaseBegan& began, Ring ring) {
  leases_.push_back({began, std::move(ring)});
}

void Leases::add(const FormLeased& leased) {
  const auto lease =
      std::ranges::find(leases_, leased.lease, [](const Lease& own) { return own.terms.lease; });
  for (auto& [hash, form] : forms_) {
    if (form.id != leased.form || lease == leases_.end()) continue;
    form.leases.push_back(&*lease);
    form.devices = leased.devices;
  }
}

void Leases::remove(LeaseId id, PendingJobs& pending) {
  collect_results();
  leases_.remove_if([&](Lease& lease) {
    if (lease.terms.lease != id) return false;
    for (Job& job : lease.jobs) pending.emplace(job.ticket, std::move(job.result));
    jobs_under_way_ -= lease.jobs.size();
    for (auto& [hash, form] : forms_) std::erase(form.leases, &lease);
    return true;
  });
}

void Leases::remove_all(PendingJobs& pending) {
  while (!leases_.empty()) remove(leases_.front().terms.lease, pending);
}

}  // namespace gpuherd
