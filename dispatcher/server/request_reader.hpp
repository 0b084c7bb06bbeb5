#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "gpuherd/common/io/link.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

struct DecodedRequest {
  Request request;
  std::string flaw;   // why it must be refused
  std::string fault;  // why it could not be decoded
};

// Takes a client's requests off its link in their order. Large ones are decoded beside the loop.
class RequestReader {
 public:
  using Handle = std::function<void(const std::shared_ptr<DecodedRequest>&, Channel&)>;

  RequestReader(EventLoop& loop, Link& link, Handle handle)
      : loop_(loop), link_(link), handle_(std::move(handle)) {}

  // The link's `Receive`.
  bool receive(Channel& channel);

 private:
  void decode_in_background(std::vector<char> frame);

  EventLoop& loop_;
  Link& link_;
  Handle handle_;
  std::shared_ptr<DecodedRequest> decoded_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace gpuherd
