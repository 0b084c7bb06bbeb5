#pragma once

#include <chrono>
#include <functional>

#include "gpuherd/client/batch_record.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// Rank 0's side of the record folder: it writes what users read, and takes their requests.
class RecordDesk {
 public:
  // The folder must be locked.
  explicit RecordDesk(RecordFolder folder);

  void post(const BatchNews& news);
  // Often while there is news and the file system is quick, and else every second.
  [[nodiscard]] bool is_pulse_due() const {
    return Clock::now() >= (unwritten_.empty() ? pulse_by_ : pulse_from_);
  }
  // Makes all news visible. Fills in what tells this run from others.
  void publish(BatchPulse pulse);

  // Looks only a few times a second. An Error from `answer` is the request's refusal.
  void serve(const std::function<Reply(Request)>& answer);

 private:
  using Clock = std::chrono::steady_clock;

  void remove_earlier_news() const;

  RecordFolder folder_;
  std::string run_;
  Fd news_;
  std::uint64_t news_bytes_ = 0;
  std::string unwritten_;
  Clock::time_point pulse_from_;
  Clock::time_point pulse_by_;
  Clock::time_point next_look_;
};

}  // namespace gpuherd
