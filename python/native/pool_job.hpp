#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "gpuherd/client/queue.hpp"
#include "gpuherd/python/native/wake_up.hpp"

namespace gpuherd::python {

struct JobOrder {
  StateFolder folder;
  JobSpec command;
  Submitter submitter;
  // Devices, each entry as in GPUHERD_DEVICES. Another host's have its name and a space in front.
  std::set<std::string> avoided;
  std::optional<HostEntry> host;   // unless it is for this one
  std::vector<std::string> relay;  // the command that serves it there
};

// Says that the devices of a job are at fault.
struct Blame {
  StateFolder folder;
  JobId job;
  std::string devices;
  std::string reason;
};

// Does so on a thread of its own. The pool avoids the devices whatever the dispatcher answers.
void tell_dispatcher(Blame blame);

// A pool's process as a job of the queue. It is a command in the foreground, so it ends with this
// program. A thread of its own talks to the dispatcher, and to the next if that one goes.
class PoolJob {
 public:
  // Each includes those before it.
  enum class Wish : std::uint8_t { run, withdraw_if_queued, cancel, abandon };

  struct News {
    bool is_asked_to_leave = false;
    bool counts_as_idle = false;  // as far as the dispatcher may know
    std::string obstacle;
    std::optional<JobReport> end;  // a refusal is `skipped`
    JobId id;                      // 0 until it is submitted
  };

  // What its thread and the pool's share.
  struct State {
    std::mutex mutex;
    News news;
    Wish wish = Wish::run;
    bool is_idle = false;
    WakeUp changed;
    std::shared_ptr<const WakeUp> on_news;

    Wish wished();
    void note(bool is_asked_to_leave, bool counts_as_idle, std::string obstacle);
  };

  // `streams` become the process's 0, 1 and 2. `on_news` is rung whenever there is any.
  PoolJob(std::shared_ptr<const JobOrder> order, std::array<Fd, 3> streams,
          std::shared_ptr<const WakeUp> on_news);
  PoolJob(const PoolJob&) = delete;
  PoolJob& operator=(const PoolJob&) = delete;
  ~PoolJob() { wish(Wish::abandon); }

  [[nodiscard]] const StateFolder& folder() const { return order_->folder; }
  [[nodiscard]] std::string host() const {
    return order_->host ? order_->host->name : std::string(kLocalHost);
  }
  [[nodiscard]] News news() const;
  void wish(Wish wish);
  void set_idle(bool is_idle);

 private:
  std::shared_ptr<const JobOrder> order_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace gpuherd::python
