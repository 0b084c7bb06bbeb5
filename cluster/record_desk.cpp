#include "gpuherd/cluster/record_desk.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/version.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

constexpr std::chrono::milliseconds kShortestPeriod{100};
constexpr std::chrono::milliseconds kLongestPeriod{1000};

// So that a slow file system takes only a twentieth of rank 0's time.
std::chrono::steady_clock::time_point after_rest(std::chrono::steady_clock::time_point start) {
  const auto now = std::chrono::steady_clock::now();
  return now +
         std::clamp<std::chrono::nanoseconds>(20 * (now - start), kShortestPeriod, kLongestPeriod);
}

}  // namespace

RecordDesk::RecordDesk(RecordFolder folder)
    : folder_(std::move(folder)),
      run_(random_token()),
      news_(open_file(folder_.news(run_), O_WRONLY | O_CREAT | O_EXCL)) {
  make_folder(folder_.requests(), 0700);
}

void RecordDesk::post(const BatchNews& news) {
  const std::size_t start = unwritten_.size();
  std::uint32_t length = 0;
  unwritten_.append(sizeof length, '\0');
  encode_into(unwritten_, news);
  length = static_cast<std::uint32_t>(unwritten_.size() - start - sizeof length);
  std::memcpy(&unwritten_[start], &length, sizeof length);
}

void RecordDesk::publish(BatchPulse pulse) {
  const Clock::time_point start = Clock::now();
  const bool is_first = pulse_by_ == Clock::time_point();
  if (!unwritten_.empty()) {
    write_at(news_.get(), std::as_bytes(std::span(unwritten_)), news_bytes_, folder_.news(run_));
    if (fdatasync(news_.get()) != 0) fail_errno("cannot write {}", folder_.news(run_));
    news_bytes_ += std::exchange(unwritten_, {}).size();
  }
  pulse.run = run_;
  pulse.news_bytes = news_bytes_;
  pulse.written_at = microseconds_now();
  pulse.host = host_name();
  pulse.head = {.protocol = kProtocolVersion, .version = version(), .pid = getpid()};
  replace_file(folder_.pulse(), encode(pulse));
  if (is_first) remove_earlier_news();
  pulse_from_ = after_rest(start);
  pulse_by_ = Clock::now() + kLongestPeriod;
}

void RecordDesk::remove_earlier_news() const {
  for (const std::string& name : list_folder(folder_.path)) {
    const std::string path = path_under(folder_.path, name);
    if (path.starts_with(folder_.news("")) && path.size() == folder_.news(run_).size() &&
        path != folder_.news(run_))
      unlink(path.c_str());
  }
}

void RecordDesk::serve(const std::function<Reply(Request)>& answer) {
  const Clock::time_point start = Clock::now();
  if (start < next_look_) return;
  const std::vector<std::string> names = list_folder(folder_.requests());
  next_look_ = after_rest(start);

  for (const std::string& name : names) {
    // A client that finds the batch ended removes its request, and must know whether it came first.
    const std::string taken = folder_.requests() + "/taken";
    if (!name.starts_with(run_) || !name.ends_with(".request") ||
        std::rename(path_under(folder_.requests(), name).c_str(), taken.c_str()) != 0)
      continue;
    try {
      post(RequestAnswered{name, answer(decode<Request>(folder_.read_own(taken)))});
    } catch (const Error& error) {
      post(RequestAnswered{name, Refused{error.what()}});
    }
    std::remove(taken.c_str());
    pulse_from_ = start;
  }
}

}  // namespace gpuherd
