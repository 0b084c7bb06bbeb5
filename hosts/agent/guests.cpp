#include "gpuherd/hosts/agent/guests.hpp"

#include <ranges>

#include "gpuherd/code/frozen_copy.hpp"
#include "gpuherd/code/moving.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

// A job that only takes up its ticket, if no other has. Its name is one that no user can type.
constexpr const char* kPlaceholder = "\1never ordered";

}  // namespace

Guests::Guests(EventLoop& loop, const StateFolder& state, const Connection& connection,
               QueueLink& questions, const Greeting& greeting, Environment environment,
               Surroundings around)
    : loop_(loop),
      around_(std::move(around)),
      copies_(state.copies()),
      folder_(state, greeting.queue, around_.agent_started_at),
      token_prefix_(greeting.queue + " "),
      preparation_(state, folder_, std::move(environment)),
      queue_(loop, connection, [this](JobReport& report) { on_report(report, 0); }),
      questions_(questions) {
  for (const Greeting::Guest& guest : greeting.guests) add(guest.ticket, guest.log_bytes);
  for (const std::string& ticket : folder_.tickets()) {
    if (guests_.contains(ticket)) continue;
    Guest& stray = add(ticket, 0);
    stray.is_unwanted = true;
    stray.wish.kind = Wish::Kind::end;
  }
  if (guests_.empty()) folder_.prune_code();
  for (const auto& [ticket, guest] : guests_) look_up(ticket);
}

Guests::Guest& Guests::add(const std::string& ticket, std::uint64_t log_from) {
  const auto [entry, is_new] =
      guests_.emplace(checked_token(ticket), Guest{.files = {folder_.files_of(ticket), log_from}});
  if (!is_new) fail("a ticket has come twice");
  return entry->second;
}

// An order that is still on its way from an earlier agent then comes too late.
void Guests::look_up(const std::string& ticket) {
  Submit request{.token = ticket, .submission = {.groups = {{kPlaceholder, 1}}}};
  request.submission.jobs.push_back(
      {.name = kPlaceholder,
       .work =
           CommandWork{
               .arguments = {"true"}, .folder = "/", .gpus = 0, .on_behalf_of = BatchIdentity{}},
       .held = true});
  submit(request, true);
}

void Guests::take(GuestOrder& order) {
  Guest& guest = add(order.ticket, 0);
  const auto* work = std::get_if<CommandWork>(&order.submission.jobs.at(0).work);
  if (work == nullptr || !work->runs_snapshot() || !work->code || folder_.has_code(work->code->id))
    return prepare(std::move(order));
  if (arriving_code_.try_emplace(work->code->id).second) around_.send(CodeWanted{work->code->id});
  guest.order = std::move(order);
}

void Guests::take(CodePiece& piece) {
  std::string& packed = arriving_code_.at(piece.id);
  packed += piece.bytes;
  if (!piece.is_last) return;
  loop_.in_background(
      [this, piece, bytes = std::make_shared<std::string>(std::move(packed))] {
        if (!piece.problem.empty()) throw Error(piece.problem);
        folder_.add_code(piece.id, std::move(*bytes));
      },
      [this, id = piece.id](const std::exception_ptr& error) {
        arriving_code_.erase(id);
        std::vector<GuestOrder> orders;
        for (auto& [ticket, guest] : guests_) {
          if (guest.order &&
              std::get<CommandWork>(guest.order->submission.jobs[0].work).code->id == id)
            orders.push_back(*std::exchange(guest.order, {}));
        }
        for (GuestOrder& order : orders) {
          if (error) decline(order.ticket, "its code cannot be stored there: " + what_of(error));
          if (!error) prepare(std::move(order));
        }
      });
}

void Guests::prepare(GuestOrder order) {
  const auto request = std::make_shared<Submit>();
  const std::string ticket = order.ticket;
  loop_.in_background(
      [=, this, order = std::move(order)]() mutable {
        *request = preparation_.submission_for(std::move(order));
        folder_.note(ticket, false);
      },
      [=, this](const std::exception_ptr& error) {
        if (!guests_.contains(ticket)) return folder_.forget(ticket);
        if (error) return decline(ticket, what_of(error));
        submit(*request, false);
      });
}

void Guests::decline(const std::string& ticket, const std::string& lack) {
  around_.send(GuestEnded{.ticket = ticket, .lack = lack});
  guests_.erase(ticket);
  folder_.forget(ticket);
}

void Guests::submit(const Submit& request, bool is_look_up) {
  const std::string& ticket = request.token;
  guests_.at(ticket).is_submitted = true;
  Submit own = request;
  own.token.insert(0, token_prefix_);
  queue_.ask(own, [=, this](Reply& reply) {
    if (const auto* refused = std::get_if<Refused>(&reply)) {
      if (is_look_up) throw Error(refused->reason);
      return decline(ticket, refused->reason);
    }
    Guest& guest = guests_.at(ticket);
    guest.job = std::get<Affected>(reply).jobs.at(0).first;
    tickets_[guest.job] = ticket;
    if (!is_look_up) folder_.note(ticket, true);
    if (around_.starts_nothing && guest.wish.kind != Wish::Kind::end)
      guest.wish.kind = Wish::Kind::give_back;
    if (guest.wish.kind != Wish::Kind::go_on || guest.wish.number > 0) heed(ticket, guest);
  });
}

void Guests::take(const Wish& wish) {
  const auto found = guests_.find(wish.ticket);
  if (found == guests_.end()) return;
  Guest& guest = found->second;
  guest.wish = wish;
  if (guest.job != JobId{}) return heed(wish.ticket, guest);
  if (!guest.is_submitted && wish.kind >= Wish::Kind::give_back) decline(wish.ticket, "");
}

void Guests::heed(const std::string& ticket, Guest& guest) {
  const JobRanges job{{guest.job, guest.job}};
  const auto on_heeded = [this, ticket, number = guest.wish.number](Reply& /*reply*/) {
    if (guests_.contains(ticket)) guests_.at(ticket).heeded = number;
  };
  switch (guest.wish.kind) {
    case Wish::Kind::go_on:
      return queue_.ask(SetHeld{job, false}, on_heeded);
    case Wish::Kind::suspend:
      return queue_.ask(SuspendJobs{job}, on_heeded);
    case Wish::Kind::give_back:
    case Wish::Kind::end:
      return queue_.ask(Cancel{job, guest.wish.kind == Wish::Kind::give_back});
  }
}

void Guests::take(const Receipt& receipt) {
  const auto found = guests_.find(receipt.ticket);
  if (found == guests_.end()) return;
  if (receipt.keeps_files) return folder_.keep_files(receipt.ticket);
  found->second.is_unwanted = true;
  // It has been given up, just as the link came back.
  if (!found->second.outcome) take(Wish{receipt.ticket, Wish::Kind::end});
}

void Guests::poll() {
  remove_unwanted();
  std::vector<JobId> jobs;
  std::map<JobId, std::uint32_t> heeded;
  for (auto& [ticket, guest] : guests_) {
    guest.may_have_pieces = true;
    if (guest.outcome && guest.offspring == Guest::Offspring::unknown)
      look_at_offspring(ticket, guest);
    if (guest.job == JobId{} || guest.outcome) continue;
    heeded[guest.job] = guest.heeded;
  }
  std::ranges::copy(std::views::keys(heeded), std::back_inserter(jobs));
  if (jobs.empty()) return;
  questions_.ask(GetJobs{to_ranges(jobs)}, [this, heeded](Reply& reply) {
    auto* page = std::get_if<JobPage>(&reply);
    if (page == nullptr) return;
    for (JobReport& report : page->jobs) on_report(report, heeded.at(report.id));
  });
}

void Guests::on_report(JobReport& report, std::uint32_t heeded) {
  const auto found = tickets_.find(report.id);
  if (found == tickets_.end()) return;
  const std::string& ticket = found->second;
  Guest& guest = guests_.at(ticket);
  if (guest.outcome) return;
  if (is_finished(report.state)) return on_ended(ticket, guest, report);
  if (report.name == kPlaceholder) return queue_.ask(Cancel{{{guest.job, guest.job}}});
  report.description.clear();
  around_.send(GuestNews{ticket, heeded, std::move(report)});
}

void Guests::on_ended(const std::string& ticket, Guest& guest, JobReport& report) {
  // Its keeper has not got as far as its outbox.
  if (report.state == JobState::lost) FrozenCopy::sweep(copies_, std::chrono::minutes(1), true);
  if (report.name == kPlaceholder && folder_.was_accepted(ticket)) {
    report = {.state = JobState::lost,
              .reason = "it was removed from its host's queue before its outcome was read"};
  } else if (report.name == kPlaceholder ||
             (report.state == JobState::cancelled && report.attempts == 0)) {
    report = {.state = JobState::queued};
  } else if (report.state == JobState::cancelled && guest.wish.kind == Wish::Kind::give_back) {
    report.state = JobState::running;
    report.reason = "gave way to other work on its host";
  }
  report.description.clear();
  guest.outcome = std::move(report);
  guest.may_have_pieces = true;
  guest.offspring = Guest::Offspring::done;
  if (guest.outcome->state == JobState::succeeded) look_at_offspring(ticket, guest);
}

void Guests::look_at_offspring(const std::string& ticket, Guest& guest) {
  guest.offspring = Guest::Offspring::asked_for;
  questions_.ask(GetOffspring{guest.job}, [this, ticket](Reply& reply) {
    const JobRanges& jobs = std::get<Affected>(reply).jobs;
    if (jobs.empty()) return judge_by_offspring(ticket, {});
    if (guests_.contains(ticket) && guests_.at(ticket).wish.kind == Wish::Kind::end)
      queue_.ask(Cancel{jobs});
    questions_.ask(GetJobs{jobs}, [this, ticket](Reply& page) {
      judge_by_offspring(ticket, std::get<JobPage>(page).jobs);
    });
  });
}

void Guests::judge_by_offspring(const std::string& ticket,
                                const std::vector<JobReport>& offspring) {
  if (!guests_.contains(ticket)) return;
  Guest& guest = guests_.at(ticket);
  JobReport& outcome = *guest.outcome;
  const bool is_waiting = !std::ranges::all_of(offspring, is_finished, &JobReport::state);
  const auto failed = std::ranges::find_if(
      offspring, [](const JobReport& job) { return job.state != JobState::succeeded; });
  if (failed != offspring.end()) outcome.finished_at = microseconds_now();
  if (is_waiting && !around_.starts_nothing) {
    guest.offspring = Guest::Offspring::unknown;
    guest.has_waited = true;
    return around_.send(GuestNews{
        ticket,
        guest.heeded,
        {.state = JobState::running, .reason = "waits for the jobs that it has submitted"}});
  }
  guest.offspring = Guest::Offspring::done;
  guest.may_have_pieces = true;
  if (guest.wish.kind == Wish::Kind::end && guest.has_waited) {
    outcome.state = JobState::cancelled;
  } else if (failed != offspring.end()) {
    outcome.state = JobState::failed;
    outcome.reason = fmt::format("has submitted {}, which {}: {}", failed->name,
                                 name_of(failed->state), failed->reason);
  }
}

bool Guests::send_files() {
  for (bool has_sent = true; std::exchange(has_sent, false);) {
    for (auto& [ticket, guest] : guests_) {
      if (!guest.may_have_pieces || guest.is_told || guest.is_unwanted) continue;
      if (!around_.has_room()) return true;
      if (std::optional<FilePiece> piece = guest.files.next(guest.outcome.has_value())) {
        piece->ticket = ticket;
        around_.send(std::move(*piece));
        has_sent = true;
        continue;
      }
      guest.may_have_pieces = false;
      if (guest.offspring == Guest::Offspring::done &&
          around_.judge(*guest.outcome, guest.wish.kind == Wish::Kind::end))
        tell_of_end(ticket, guest);
    }
  }
  return false;
}

void Guests::tell_of_end(const std::string& ticket, Guest& guest) {
  GuestEnded ended{
      .ticket = ticket, .report = *guest.outcome, .kept_as = folder_.kept_files_of(ticket)};
  std::ranges::move(at_most_a_few(guest.files.warnings()),
                    std::back_inserter(ended.report.warnings));
  if (!guest.files.problem().empty()) folder_.keep_files(ticket);
  if (file_exists(ended.kept_as)) {
    ended.report.state = JobState::failed;
    ended.report.reason =
        fmt::format("its files stay in {} on its host: {}", ended.kept_as, guest.files.problem());
  }
  around_.send(std::move(ended));
  guest.is_told = true;
}

void Guests::remove_unwanted() {
  std::vector<std::string> tickets;
  std::vector<JobId> jobs;
  for (auto next = tickets_.begin(); next != tickets_.end();) {
    const auto entry = next++;
    const Guest& guest = guests_.at(entry->second);
    if (!guest.is_unwanted || !guest.outcome) continue;
    jobs.push_back(entry->first);
    tickets.push_back(entry->second);
    guests_.erase(entry->second);
    tickets_.erase(entry);
  }
  if (jobs.empty()) return;
  queue_.ask(Clean{to_ranges(jobs)}, [this, tickets](Reply& /*reply*/) {
    loop_.in_background(
        [=, this] {
          for (const std::string& ticket : tickets) folder_.forget(ticket);
        },
        [](const std::exception_ptr& /*error*/) {});
  });
}

std::size_t Guests::unfinished() const {
  return std::ranges::count_if(guests_, [](const auto& entry) {
    return entry.second.is_submitted && !entry.second.outcome;
  });
}

}  // namespace gpuherd
