#include "gpuherd/hosts/head/local_part.hpp"

#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/hosts/file_pieces.hpp"

namespace gpuherd {

LocalPart::LocalPart(EventLoop& loop, const std::string& staging, std::shared_ptr<Inbox> inbox)
    : loop_(loop),
      log_(staging + ".log"),
      outcome_file_(staging + ".ended"),
      inbox_(std::move(inbox)) {
  follow();
}

void LocalPart::keep_outcome(const AttemptEnded& ended) const try {
  const AttemptResult& result = ended.result;
  const JobReport report{.state = ended.outcome,
                         .exit_code = result.exit_code,
                         .signal = result.signal,
                         .reason = ended.reason,
                         .output_tail = result.output_tail,
                         .warnings = result.warnings,
                         .command_timed_out = result.timed_out,
                         .result = result.result,
                         .inputs = result.inputs};
  replace_file(outcome_file_, encode(FromAgent(GuestEnded{.report = report})), Flush::yes);
} catch (const Error& error) {
  gpuherd::log("a restart would now lose a job on several hosts: {}", error.what());
}

std::optional<JobReport> LocalPart::kept_outcome() const {
  if (!file_exists(outcome_file_)) return std::nullopt;
  return std::get<GuestEnded>(decode<FromAgent>(read_file(outcome_file_, kMaxMessageBytes))).report;
}

void LocalPart::copy_rest(const std::string& log, Inbox& inbox) {
  while (const std::optional<FilePiece> piece = next_piece_of_log(log, inbox.log_bytes_taken()))
    inbox.take(*piece);
}

void LocalPart::follow() {
  constexpr std::chrono::milliseconds kPeriod{250};
  timer_.set(kPeriod, [this] {
    loop_.in_background([log = log_, inbox = inbox_] { copy_rest(log, *inbox); },
                        [this, alive = std::weak_ptr(alive_)](const std::exception_ptr& /*error*/) {
                          if (!alive.expired()) follow();
                        });
  });
}

}  // namespace gpuherd
