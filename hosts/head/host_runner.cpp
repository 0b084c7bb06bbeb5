#include "gpuherd/hosts/head/host_runner.hpp"

#include <unistd.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/hosts/guest_job.hpp"
#include "gpuherd/hosts/head/orders.hpp"
#include "gpuherd/model/jobs/input_stamps.hpp"
#include "gpuherd/scheduler/explain.hpp"

namespace gpuherd {
namespace {

// So long may a part wait in its host's own queue, before it is asked back.
constexpr Seconds kPatience{2};
constexpr Seconds kPatienceOfGang{20};

Inbox::Places places_for(const StateFolder& folder, const Settings& settings,
                         const JobDescription& job, std::uint32_t attempt,
                         const GuestAttempt::Part& part, std::int64_t placed_at) {
  Inbox::Places places{.staging = path_under(folder.incoming(), part.ticket),
                       .log = folder.log_of(job.id),
                       .umask = job.origin->submitter.umask,
                       .most_log_bytes = settings.log_size};
  if (attempt > 1) places.heading = fmt::format("[gpuherd: attempt {}]\n", attempt);
  const auto* work = std::get_if<CommandWork>(&job.spec.work);
  if (work == nullptr) return places;
  if (!work->log.empty()) {
    places.log = with_job_id(work->log, job.id);
    places.is_users_log = true;
    places.heading = fmt::format("[gpuherd: job {}, attempt {}]\n", job.id.value, attempt);
  }
  if (work->nodes > 1) places.label = fmt::format("[{}] ", part.host);
  if (work->runs_snapshot() && work->code)
    places.origin = {*work->code, code_store_in(folder.path()),
                     path_under(folder.incoming(), "from-" + digest(part.host)), job.id.value,
                     placed_at};
  return places;
}

}  // namespace

GuestAttempt& HostRunner::add(AttemptId id, const JobDescription& job, const Slot& first,
                              const std::vector<Slot>& others, std::int64_t placed_at) {
  GuestAttempt attempt{.id = id, .job = job.id, .give_up_after = job.spec.give_up_after};
  if (const auto* work = std::get_if<CommandWork>(&job.spec.work);
      work != nullptr && work->runs_snapshot() && work->code)
    attempt.code = work->code->id;
  for (std::size_t rank = 0; rank <= others.size(); ++rank) {
    Part part{.ticket = fmt::format("{}-{}-{:x}", job.id.value, rank, placed_at),
              .slot = rank == 0 ? first : others[rank - 1]};
    const bool is_local = part.slot.node == kLocalNode;
    part.host = is_local ? kLocalHost : around_.host(part.slot.node).name();
    part.wish.ticket = part.ticket;
    Inbox::Places places = places_for(folder_, settings_, job, id.number, part, placed_at);
    if (rank == 0) places.result_file = folder_.result_file_of(job.id);
    const std::string staging = places.staging;
    part.inbox = std::make_shared<Inbox>(std::move(places));
    if (is_local) part.local = std::make_unique<LocalPart>(loop_, staging, part.inbox);
    work_of_ticket_[part.ticket] = id.work;
    attempt.parts.push_back(std::move(part));
  }
  return attempts_[id.work] = std::move(attempt);
}

std::pair<GuestAttempt*, HostRunner::Part*> HostRunner::find(const std::string& ticket) {
  const auto work = work_of_ticket_.find(ticket);
  if (work == work_of_ticket_.end()) return {};
  GuestAttempt& attempt = attempts_.at(work->second);
  return {&attempt, &*std::ranges::find(attempt.parts, ticket, &Part::ticket)};
}

// The scheduler has seen to a job that has a timeout.
bool HostRunner::fits_in_time(JobId job, Host& host) const {
  const Time ends_at = host.node().spec().ends_at;
  if (ends_at == Time::max() || around_.request_of(job).limit != Seconds::max()) return true;
  const Seconds usual = around_.usual_time(job).value_or(Seconds());
  const Seconds left = ends_at - EventLoop::now();
  // One that is too long for any allocation takes those that are still young.
  if (usual < left || left > 0.8 * host.record().entry.time) return true;
  host.note_lack(
      around_.request_of(job).where->needs,
      fmt::format("its like take {}, and the allocation has less left", format_duration(usual)),
      left);
  return false;
}

void HostRunner::start(AttemptId attempt, const Start& order, JobDescription job) {
  // A node may have gone while the job's code was being stored.
  if (scheduler_.nodes_of(attempt.work).size() != order.others.size() + 1)
    return events_.report(AttemptEnded{attempt, JobState::queued});
  for (const NodeId node : scheduler_.nodes_of(attempt.work)) {
    if (node != kLocalNode &&
        (!around_.host(node).is_up() || !fits_in_time(job.id, around_.host(node))))
      return events_.report(AttemptEnded{attempt, JobState::queued});
  }
  const auto described = std::make_shared<JobDescription>(std::move(job));
  GangPlace place{.size = order.others.size() + 1, .secret = random_token()};
  if (place.size > 1)
    place.addresses = order.slot.node == kLocalNode
                          ? network_addresses()
                          : around_.host(order.slot.node).record().offer->addresses;
  std::vector<std::shared_ptr<GuestOrder>> orders;
  for (; place.rank < place.size; ++place.rank) {
    const Slot& slot = place.rank == 0 ? order.slot : order.others[place.rank - 1];
    const BatchIdentity identity{
        .job = described->id, .attempt = attempt.number, .stamps_files = true};
    orders.push_back(std::make_shared<GuestOrder>(GuestOrder{
        .submission =
            as_guest(*described, order, slot, scheduler_.node(slot.node).spec(), identity),
        .submitter = described->origin->submitter}));
    auto* work = std::get_if<CommandWork>(&orders.back()->submission.jobs[0].work);
    if (work == nullptr) continue;
    work->on_behalf_of->has_learned_claim = !std::get<CommandWork>(described->spec.work).memory;
    // A job that has its card alone gives up what it does not need on both ends.
    work->learns_memory = work->has_auto_memory() && !slot.memory;
    work->memory = slot.memory;
    work->mps = order.uses_mps;
    if (place.size > 1) join_gang(*work, place);
  }
  if (attempt.number > 1) unlink(folder_.result_file_of(described->id).c_str());
  const GuestAttempt& added = add(attempt, *described, order.slot, order.others, order.placed_at);
  for (std::size_t rank = 0; rank < orders.size(); ++rank)
    orders[rank]->ticket = added.parts[rank].ticket;
  for (const std::shared_ptr<GuestOrder>& own : orders) {
    Part* part = find(own->ticket).second;
    if (part == nullptr || part->is_closing) continue;
    if (!part->local) {
      order_on_host(own, described, around_.host(part->slot.node));
      continue;
    }
    JobDescription here = *described;
    auto& work = std::get<CommandWork>(here.spec.work = own->submission.jobs[0].work);
    work.log.clear();
    work.on_behalf_of->log = part->local->log();
    work.on_behalf_of->code_store = code_store_in(folder_.path());
    work.on_behalf_of->result_file = folder_.result_file_of(here.id);
    part->is_ordered = true;
    try {
      around_.local_runner().start(attempt, order, std::move(here));
    } catch (const Error& error) {
      close(*part, {attempt, JobState::failed, error.what()});
    }
  }
}

void HostRunner::order_on_host(const std::shared_ptr<GuestOrder>& order,
                               const std::shared_ptr<JobDescription>& job, Host& host) {
  host.proofs().prove(
      folders_of(job->spec), [=, this, connection = host.connection()](const std::string& why_not) {
        if (why_not.empty()) return send_order(*order, connection);
        if (const std::string why = why_no_journey(job->spec); !why.empty())
          return decline(order->ticket, why_not + "; " + why, true);

        loop_.in_background([=] { order->journey = journey_of(*job); },
                            [=, this](const std::exception_ptr& error) {
                              if (error) return decline(order->ticket, what_of(error), false);
                              send_order(*order, connection);
                            });
      });
}

void HostRunner::send_order(const GuestOrder& order, std::uint64_t connection) {
  Part* part = find(order.ticket).second;
  if (part == nullptr || part->is_closing) return;
  Host& host = around_.host(part->slot.node);
  if (!host.is_up() || host.connection() != connection)
    return close(*part, {.outcome = JobState::queued});
  part->is_ordered = true;
  host.send(order);
  if (part->wish.kind != Wish::Kind::go_on) host.send(part->wish);
}

void HostRunner::decline(const std::string& ticket, const std::string& lack,
                         bool holds_for_its_like) {
  const auto [attempt, part] = find(ticket);
  if (part == nullptr || part->is_closing) return;
  Host& host = around_.host(part->slot.node);
  const auto& where = around_.request_of(attempt->job).where;
  std::uint64_t needs = where ? where->needs : 0;
  // Those that jobs share are odd.
  if (needs == Constraints::kMixedNeeds ||
      (needs % 2 == 1 && !holds_for_its_like && !host.keeps_declining(needs)))
    needs = 2 * attempt->job.value;
  around_.on_lack(host, needs, printable(shortened(lack, kLongestDescription)));
  close(*part, {.outcome = JobState::queued, .own_needs = needs});
}

void HostRunner::recover(AttemptId attempt, const Recover& order, JobDescription job) {
  GuestAttempt& added = add(attempt, job, order.slot, order.others, order.placed_at);
  for (Part& part : added.parts) part.is_ordered = true;
  Part& first = added.parts[0];
  if (!first.local) return;
  try {
    if (const std::optional<JobReport> report = first.local->kept_outcome())
      return close(first, outcome_from(*report));
    around_.local_runner().recover(attempt, order, std::move(job));
  } catch (const Error& error) {
    close(first, {attempt, JobState::lost, error.what()});
  }
}

void HostRunner::wish(GuestAttempt& attempt, Part& part, Wish::Kind kind, std::uint32_t number) {
  if (part.is_closing || part.wish.kind == Wish::Kind::end) return;
  part.wish = {part.ticket, kind, number};
  if (!part.is_ordered) {
    if (kind == Wish::Kind::end) close(part, {.outcome = JobState::queued});
  } else if (part.local) {
    if (kind == Wish::Kind::end) around_.local_runner().stop(attempt.id);
  } else if (Host& host = around_.host(part.slot.node); host.is_up()) {
    host.send(part.wish);
  }
}

void HostRunner::stop(AttemptId attempt) {
  const auto found = attempts_.find(attempt.work);
  if (found == attempts_.end() || found->second.id != attempt)
    return events_.report(AttemptEnded{attempt, JobState::queued});
  found->second.is_stopped = true;
  for (Part& part : found->second.parts) wish(found->second, part, Wish::Kind::end);
}

void HostRunner::move(AttemptId attempt, const Move& order) {
  const auto found = attempts_.find(attempt.work);
  if (found == attempts_.end()) return;
  GuestAttempt& own = found->second;
  if (own.parts.size() > 1) {
    if (order.is_to_leave) events_.report(Moved{attempt, order.number, "it runs on several hosts"});
    return;
  }
  own.move = order.is_to_leave ? std::optional(order) : std::nullopt;
  wish(own, own.parts[0], order.is_to_leave ? Wish::Kind::suspend : Wish::Kind::go_on,
       order.number);
}

bool HostRunner::takes_part(AttemptEnded& ended) {
  const auto found = attempts_.find(ended.attempt.work);
  if (found == attempts_.end() || found->second.id != ended.attempt ||
      !found->second.parts[0].local)
    return false;
  found->second.parts[0].local->keep_outcome(ended);
  close(found->second.parts[0], std::move(ended));
  return true;
}

std::vector<Greeting::Guest> HostRunner::guests_on(NodeId node) const {
  std::vector<Greeting::Guest> guests;
  for (const auto& [work, attempt] : attempts_) {
    for (const Part& part : attempt.parts) {
      // One that was given up is left out, so that the host ends it.
      const bool is_given_up = part.outcome && part.outcome->outcome == JobState::running;
      if (part.slot.node == node && part.is_ordered && !is_given_up)
        guests.push_back({part.ticket, part.inbox->log_bytes_taken()});
    }
  }
  for (auto [ticket, end] = unstored_.equal_range(node); ticket != end; ++ticket)
    guests.push_back({ticket->second, INT64_MAX / 2});
  return guests;
}

void HostRunner::on_up(Host& host, bool has_forgotten) {
  for (auto& [work, attempt] : attempts_) {
    for (Part& part : attempt.parts) {
      if (part.slot.node != host.id() || part.is_closing) continue;
      if (!part.is_ordered) {
        close(part, {.outcome = JobState::queued});
      } else if (has_forgotten && !host.record().entry.pool.empty() &&
                 host.heard_at() > EventLoop::now() - std::chrono::minutes(2)) {
        // Its folder was the node's own, and it still ran when the allocation took the link with
        // it.
        close(part, {attempt.id, JobState::running, "its allocation has ended"});
      } else if (has_forgotten) {
        close(part, {attempt.id, JobState::lost,
                     host.name() + " has lost its record of it; `gpuherd retry` runs it again"});
      } else if (part.wish.kind != Wish::Kind::go_on || part.wish.number > 0) {
        host.send(part.wish);
      }
    }
  }
}

void HostRunner::on_message(Host& host, FromAgent& message) {
  std::visit(
      [&]<class Held>(Held& held) {
        if constexpr (std::is_same_v<Held, CodeWanted>) {
          this->send_code(host, checked_token(held.id));
        } else if constexpr (requires { held.ticket; }) {
          const auto [attempt, part] = this->find(held.ticket);
          if (part == nullptr) return this->dismiss_stranger(host, held.ticket);
          if (part->slot.node != host.id() || part->is_closing) return;
          if constexpr (std::is_same_v<Held, GuestNews>) this->on_news(*attempt, *part, held);
          if constexpr (std::is_same_v<Held, GuestEnded>)
            this->on_ended(*attempt, *part, held, host);
          if constexpr (std::is_same_v<Held, FilePiece>)
            host.link().in_background(
                [inbox = part->inbox, piece = std::move(held)] { inbox->take(piece); });
        }
      },
      message);
}

void HostRunner::dismiss_stranger(Host& host, const std::string& ticket) const {
  if (std::ranges::none_of(unstored_, [&](const auto& entry) { return entry.second == ticket; }))
    host.send(Receipt{ticket});
}

void HostRunner::send_code(Host& host, const std::string& id) {
  const bool is_its_own = std::ranges::any_of(attempts_, [&](const auto& entry) {
    return entry.second.code == id &&
           std::ranges::any_of(entry.second.parts,
                               [&](const Part& part) { return part.slot.node == host.id(); });
  });
  if (!is_its_own) return host.send(CodePiece{id, "", true, "no job there has that code"});
  code_sender_.send(host, id);
}

void HostRunner::on_news(GuestAttempt& attempt, Part& part, GuestNews& news) {
  const JobReport before = std::exchange(part.latest, std::move(news.report));
  const JobReport& report = part.latest;
  if (report.state == JobState::running && report.footprint &&
      (!before.footprint || before.peak_memory != report.peak_memory))
    events_.report(AttemptProgressed{
        .attempt = attempt.id, .peak_memory = report.peak_memory, .footprint = report.footprint});
  if (report.state != JobState::queued) part.waits_since.reset();
  if (report.state == JobState::queued && !part.waits_since) part.waits_since = EventLoop::now();
  if (!attempt.move || news.heeded != attempt.move->number || (report.held && !report.suspended))
    return;
  const std::string problem =
      report.why_not_suspended.empty()
          ? "it has not started on its host yet"
          : printable(shortened(report.why_not_suspended, kLongestDescription));
  events_.report(
      Moved{attempt.id, std::exchange(attempt.move, {})->number, report.suspended ? "" : problem});
}

void HostRunner::on_ended(GuestAttempt& attempt, Part& part, const GuestEnded& ended, Host& host) {
  if (!ended.lack.empty()) return decline(part.ticket, ended.lack, false);
  AttemptEnded outcome = outcome_from(ended.report);
  outcome.result.finished_at = host.own_time(ended.report.finished_at);
  if (outcome.outcome == JobState::queued) host.note_contest(part.slot.devices);
  if (outcome.outcome == JobState::cancelled && !attempt.is_stopped) {
    outcome.reason = "was cancelled on " + host.name();
    if (host.record().is_leaving_now)
      outcome = {attempt.id, JobState::running, "its host was removed"};
  }
  if (outcome.outcome == JobState::running && !host.record().entry.pool.empty() &&
      part.wish.kind == Wish::Kind::go_on)
    host.close("its allocation is ending");
  // Without checkpoints, a job that outlasts every allocation would have them asked for for ever.
  constexpr std::uint32_t kMostAttempts = 20;
  if (outcome.outcome == JobState::running && attempt.id.number >= kMostAttempts &&
      !host.record().entry.pool.empty()) {
    outcome.outcome = JobState::failed;
    outcome.reason += fmt::format(", in its attempt {}", attempt.id.number);
  }
  if (const std::string& problem = part.inbox->problem(); !problem.empty()) {
    host.send(Receipt{part.ticket, true});
    outcome.outcome = JobState::failed;
    outcome.reason =
        fmt::format("its files stay in {} on {}: {}",
                    printable(shortened(ended.kept_as, kLongestDescription)), host.name(), problem);
  }
  part.has_all_files = true;
  part.latest = ended.report;
  part.latest.started_at = host.own_time(ended.report.started_at);
  close(part, std::move(outcome));
}

// The attempt may end with it, so that is always left to a later turn.
void HostRunner::close(Part& part, AttemptEnded outcome) {
  if (std::exchange(part.is_closing, true)) return;
  const bool began = outcome.outcome != JobState::queued;
  const std::string own_log = part.local ? part.local->log() : "";
  const auto delivery = std::make_shared<Inbox::Delivery>();
  loop_.in_background(
      [=, inbox = part.inbox, has_files = part.has_all_files] {
        if (!own_log.empty()) LocalPart::copy_rest(own_log, *inbox);
        if (began) *delivery = inbox->deliver(has_files);
      },
      [=, this, ticket = part.ticket,
       ended = std::move(outcome)](const std::exception_ptr& error) mutable {
        std::ranges::move(delivery->warnings, std::back_inserter(ended.result.warnings));
        if (began) ended.log_bytes = delivery->log_bytes;
        if (!delivery->renames.empty()) ended.result.inputs = InputStamps::kUnsettled;
        delivery->renames.apply_to(ended.result.result);
        if (const std::string problem = error ? what_of(error) : delivery->problem;
            !problem.empty()) {
          // `finish` would turn a cancel into a success.
          if (ended.outcome == JobState::succeeded || ended.outcome == JobState::cancelled)
            ended.outcome = JobState::failed;
          ended.reason += (ended.reason.empty() ? "" : "; ") + problem;
        }
        settle(ticket, std::move(ended));
      });
}

void HostRunner::settle(const std::string& ticket, AttemptEnded outcome) {
  const auto [attempt, part] = find(ticket);
  const bool has_failed = outcome.outcome != JobState::succeeded;
  part->outcome = std::move(outcome);
  if (has_failed && !attempt->first_failure) {
    attempt->first_failure = part - attempt->parts.data();
    for (Part& other : attempt->parts) wish(*attempt, other, Wish::Kind::end);
  }
  if (attempt->has_ended()) finish(*attempt);
}

void HostRunner::finish(GuestAttempt& attempt) {
  const auto ended =
      std::make_shared<GuestAttempt>(std::move(attempts_.extract(attempt.id.work).mapped()));
  const JobReport& report = ended->parts[0].latest;
  AttemptProgressed progress{.attempt = ended->id,
                             .rows = report.rows,
                             .started_at = report.finished_at != 0 ? report.started_at : 0,
                             .peak_memory = report.peak_memory};
  if (report.state == JobState::succeeded) progress.footprint = report.footprint;
  for (const Share& share : report.shares) {
    if (!devices_with_ids(scheduler_.node(ended->parts[0].slot.node).spec().devices, {share.device})
             .empty())
      progress.shares.push_back(share);
  }
  events_.report(std::move(progress));
  events_.report(ended->outcome());
  for (const Part& part : ended->parts) {
    work_of_ticket_.erase(part.ticket);
    unstored_.emplace(part.slot.node, part.ticket);
  }
  events_.when_stored([this, ended] {
    for (const Part& part : ended->parts) {
      std::erase_if(unstored_, [&](const auto& entry) { return entry.second == part.ticket; });
      if (!part.local && scheduler_.nodes().contains(part.slot.node) &&
          around_.host(part.slot.node).is_up())
        around_.host(part.slot.node).send(Receipt{part.ticket});
      loop_.in_background([inbox = part.inbox] { inbox->remove(); },
                          [](const std::exception_ptr& /*error*/) {});
    }
  });
}

void HostRunner::watch(GuestAttempt& attempt, Part& part) {
  const Host& host = around_.host(part.slot.node);
  const Time now = EventLoop::now();
  if (host.failure() && !part.is_ordered) return close(part, {.outcome = JobState::queued});
  if (host.failure() &&
      (host.record().is_leaving_now ||
       (attempt.give_up_after && now - host.down_since() >= *attempt.give_up_after)))
    return close(part, {attempt.id, JobState::running,
                        fmt::format("was given up on {}, which was unreachable", host.name())});
  if (host.record().is_leaving_now) return wish(attempt, part, Wish::Kind::end);
  if (!host.is_up() || !part.waits_since || part.wish.kind != Wish::Kind::go_on ||
      now < *part.waits_since + kPatience)
    return;
  // It keeps its place in its host's line for as long as it could start nowhere else.
  // The other parts of a job hold their cards meanwhile.
  if ((attempt.parts.size() > 1 && now > *part.waits_since + kPatienceOfGang) ||
      host.record().is_draining ||
      has_uncontested_room(scheduler_, around_.request_of(attempt.job)))
    wish(attempt, part, Wish::Kind::give_back);
}

void HostRunner::tick() {
  for (auto& [work, attempt] : attempts_) {
    for (Part& part : attempt.parts) {
      if (!part.local && !part.is_closing) watch(attempt, part);
    }
  }
}

void HostRunner::describe(WorkId work, JobReport& report) const {
  const auto found = attempts_.find(work);
  if (found == attempts_.end()) return;
  for (const Part& part : found->second.parts) {
    if (part.local || part.is_closing) continue;
    const JobReport& told = part.latest;
    report.rows = told.rows;
    report.shares = told.shares;
    report.peak_memory = std::max(report.peak_memory, told.peak_memory);
    report.suspended |= told.suspended;
    report.load_percent = std::max(report.load_percent, told.load_percent);
    if (const auto& failure = around_.host(part.slot.node).failure()) {
      report.reason = fmt::format(
          "{} is unreachable{}: {}", part.host,
          found->second.is_stopped ? ", and the job ends once it is back" : "", failure->reason);
    } else if (report.reason.empty() && !told.reason.empty() &&
               part.wish.kind != Wish::Kind::suspend) {
      report.reason =
          fmt::format("on {}: {}", part.host, shortened(told.reason, kLongestDescription));
    }
  }
}

}  // namespace gpuherd
