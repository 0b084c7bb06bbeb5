#pragma once

#include "gpuherd/hosts/head/code_sender.hpp"
#include "gpuherd/hosts/head/guest_attempt.hpp"
#include "gpuherd/hosts/head/host.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {

// Runs attempts on other hosts. An attempt outlasts any link and any dispatcher: only its host
// says that it has ended, or that it never began.
class HostRunner final : public Runner {
 public:
  struct Surroundings {
    std::function<Host&(NodeId)> host;
    std::function<Runner&()> local_runner;
    std::function<const ResourceRequest&(JobId)> request_of;
    std::function<std::optional<Seconds>(JobId)> usual_time;
    std::function<void(Host&, std::uint64_t needs, const std::string& reason)> on_lack;
  };

  HostRunner(const StateFolder& folder, const Settings& settings, EventLoop& loop,
             EventSink& events, const Scheduler& scheduler, Surroundings around)
      : folder_(folder),
        settings_(settings),
        loop_(loop),
        events_(events),
        scheduler_(scheduler),
        around_(std::move(around)) {}

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void recover(AttemptId attempt, const Recover& order, JobDescription job) override;
  void stop(AttemptId attempt) override;
  void move(AttemptId attempt, const Move& order) override;
  // For the end of what the local runner runs. False unless that is a part of one of these.
  bool takes_part(AttemptEnded& ended);

  [[nodiscard]] std::vector<Greeting::Guest> guests_on(NodeId node) const;
  void on_up(Host& host, bool has_forgotten);
  void on_message(Host& host, FromAgent& message);
  // Acts on what has lasted too long.
  void tick();
  // Adds what only its hosts know of a running job.
  void describe(WorkId work, JobReport& report) const;

 private:
  using Part = GuestAttempt::Part;

  GuestAttempt& add(AttemptId id, const JobDescription& job, const Slot& first,
                    const std::vector<Slot>& others, std::int64_t placed_at);
  std::pair<GuestAttempt*, Part*> find(const std::string& ticket);
  [[nodiscard]] bool fits_in_time(JobId job, Host& host) const;
  void order_on_host(const std::shared_ptr<GuestOrder>& order,
                     const std::shared_ptr<JobDescription>& job, Host& host);
  void send_order(const GuestOrder& order, std::uint64_t connection);
  void decline(const std::string& ticket, const std::string& lack, bool holds_for_its_like);
  void wish(GuestAttempt& attempt, Part& part, Wish::Kind kind, std::uint32_t number = 0);
  void on_news(GuestAttempt& attempt, Part& part, GuestNews& news);
  void on_ended(GuestAttempt& attempt, Part& part, const GuestEnded& ended, Host& host);
  // Delivers its files first.
  void close(Part& part, AttemptEnded outcome);
  void settle(const std::string& ticket, AttemptEnded outcome);
  void finish(GuestAttempt& attempt);
  void watch(GuestAttempt& attempt, Part& part);
  void send_code(Host& host, const std::string& id);
  // For a guest that was given up while its link was coming back.
  void dismiss_stranger(Host& host, const std::string& ticket) const;

  const StateFolder& folder_;
  const Settings& settings_;
  EventLoop& loop_;
  EventSink& events_;
  const Scheduler& scheduler_;
  Surroundings around_;
  CodeSender code_sender_{folder_, loop_, scheduler_, around_.host};
  std::map<WorkId, GuestAttempt> attempts_;
  std::map<std::string, WorkId> work_of_ticket_;
  std::multimap<NodeId, std::string>
      unstored_;  // tickets that have ended, and await their receipts
};

}  // namespace gpuherd
