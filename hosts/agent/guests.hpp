#pragma once

#include "gpuherd/hosts/agent/preparation.hpp"
#include "gpuherd/hosts/agent/queue_link.hpp"

namespace gpuherd {

// The jobs that one other queue has in this host's own. A ticket is the token of a guest's
// submission, so the host's queue takes each only once, whichever agent hands it in.
class Guests {
 public:
  struct Surroundings {
    std::function<void(const FromAgent&)> send;
    std::function<bool()> has_room;  // for more pieces of files
    // Changes the outcome of a job that its allocation has ended. False if that is not known yet.
    std::function<bool(JobReport&, bool is_recalled)> judge;
    bool starts_nothing = false;
    GuestFolder::StartTime agent_started_at;
  };

  Guests(EventLoop& loop, const StateFolder& state, const Connection& connection,
         QueueLink& questions, const Greeting& greeting, Environment environment,
         Surroundings around);

  void take(GuestOrder& order);
  void take(const Wish& wish);
  void take(CodePiece& piece);
  void take(const Receipt& receipt);

  // Asks the queue how they are doing, and has their files looked at.
  void poll();
  // Sends what is due, as far as there is room. True if more is left.
  bool send_files();
  [[nodiscard]] bool has(JobId job) const { return tickets_.contains(job); }
  [[nodiscard]] std::size_t unfinished() const;
  [[nodiscard]] const std::string& instance() const { return folder_.instance(); }

 private:
  struct Guest {
    FilePieces files;
    JobId job;                        // 0 until the queue has it
    std::optional<GuestOrder> order;  // while it waits for its code
    bool is_submitted = false;
    Wish wish;
    std::uint32_t heeded = 0;
    std::optional<JobReport> outcome;
    // A success is told only once the jobs that it has submitted are done.
    enum class Offspring : std::uint8_t { unknown, asked_for, done } offspring = Offspring::unknown;
    bool may_have_pieces = true;
    bool has_waited = false;  // for those
    bool is_told = false;
    bool is_unwanted = false;
  };

  Guest& add(const std::string& ticket, std::uint64_t log_from);
  void look_up(const std::string& ticket);
  void prepare(GuestOrder order);
  void submit(const Submit& request, bool is_look_up);
  void decline(const std::string& ticket, const std::string& lack);
  void heed(const std::string& ticket, Guest& guest);
  void on_report(JobReport& report, std::uint32_t heeded);
  void on_ended(const std::string& ticket, Guest& guest, JobReport& report);
  void look_at_offspring(const std::string& ticket, Guest& guest);
  void judge_by_offspring(const std::string& ticket, const std::vector<JobReport>& offspring);
  void tell_of_end(const std::string& ticket, Guest& guest);
  void remove_unwanted();

  EventLoop& loop_;
  Surroundings around_;
  std::string copies_;
  GuestFolder folder_;
  std::string token_prefix_;
  Preparation preparation_;
  QueueLink queue_;
  QueueLink& questions_;
  std::map<std::string, Guest> guests_;
  std::map<JobId, std::string> tickets_;
  std::map<std::string, std::string> arriving_code_;
};

}  // namespace gpuherd
