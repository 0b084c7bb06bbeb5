#include "gpuherd/dispatcher/server/request_reader.hpp"

#include <malloc.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"

namespace gpuherd {
namespace {

// Empty if there is none.
std::string flaw_of(const Request& request) {
  try {
    if (const auto* submit = std::get_if<Submit>(&request)) check_shape(*submit);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

bool RequestReader::receive(Channel& channel) {
  if (decoded_) {
    const std::shared_ptr<DecodedRequest> decoded = std::move(decoded_);
    if (!decoded->fault.empty()) throw Error(decoded->fault);
    handle_(decoded, channel);
    return true;
  }
  if (std::optional<std::vector<char>> frame = channel.take_large_frame()) {
    decode_in_background(std::move(*frame));
    return true;
  }
  std::optional<Request> request = channel.next<Request>();
  if (!request) return false;
  DecodedRequest decoded{.flaw = flaw_of(*request)};
  decoded.request = std::move(*request);
  handle_(std::make_shared<DecodedRequest>(std::move(decoded)), channel);
  return true;
}

// A million jobs take a second to decode, and a good part of one to free.
void RequestReader::decode_in_background(std::vector<char> frame) {
  const std::shared_ptr<DecodedRequest> decoded(new DecodedRequest,
                                                [&loop = loop_](const DecodedRequest* garbage) {
                                                  loop.in_background(
                                                      [garbage] {
                                                        delete garbage;
                                                        malloc_trim(0);
                                                      },
                                                      [](const std::exception_ptr& /*error*/) {});
                                                });
  link_.hold();
  loop_.in_background(
      [decoded, frame = std::make_shared<std::vector<char>>(std::move(frame))] {
        decoded->request = Channel::decode_frame<Request>(std::exchange(*frame, {}));
        decoded->flaw = flaw_of(decoded->request);
      },
      [this, decoded, alive = std::weak_ptr(alive_)](const std::exception_ptr& error) {
        if (alive.expired()) return;
        decoded->fault = what_of(error);
        decoded_ = decoded;
        link_.resume();
      });
}

}  // namespace gpuherd
