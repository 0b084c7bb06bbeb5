#pragma once

#include <map>

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/hosts/host_protocol.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// Finds out whether a host has the very same folder: this side makes a file in it, and the other
// looks for that. Equal paths prove nothing. What it has found holds for one connection.
class FolderProofs {
 public:
  // With nothing if they are all shared, and else with why one is not.
  using Done = std::function<void(const std::string&)>;

  FolderProofs(EventLoop& loop, std::function<void(const ToAgent&)> send)
      : loop_(loop), send_(std::move(send)) {}

  void prove(std::vector<std::string> folders, Done done);
  void on_answer(const Proof& answer);

 private:
  struct Folder {
    std::string why_not;
    Time valid_until{};
    std::shared_ptr<const std::string> file;  // removed with its last owner
    std::string secret;
    std::vector<Callback> waiting;
  };

  void ask(const std::string& folder);
  void settle(const std::string& folder, std::string why_not);

  EventLoop& loop_;
  std::function<void(const ToAgent&)> send_;
  std::map<std::string, Folder> folders_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace gpuherd
