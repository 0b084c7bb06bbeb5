#include "gpuherd/hosts/head/local_part.hpp"

#include "gpuherd/hosts/file_pieces.hpp"

namespace gpuherd {

LocalPart::LocalPart(EventLoop& loop, std::string log, std::shared_ptr<Inbox> inbox)
    : loop_(loop), log_(std::move(log)), inbox_(std::move(inbox)) {
  follow();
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
