#pragma once

#include <memory>
#include <mutex>

#include "gpuherd/hosts/agent/guest_folder.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// Turns another queue's order into a submission for this host. It may block, and may be used from
// any thread.
class Preparation {
 public:
  Preparation(const StateFolder& state, const GuestFolder& folder, Environment environment);

  // Throws if this host lacks something that the job needs.
  Submit submission_for(GuestOrder order);

 private:
  void arrive(CommandWork& work, const Journey& journey, const std::string& outbox);
  [[nodiscard]] std::string root_for(const std::string& root, const std::string& home) const;
  std::shared_ptr<const std::set<std::string>> files_of(const std::string& id);
  void find_image(CommandWork& work, const Environment& variables);

  const StateFolder& state_;
  const GuestFolder& folder_;
  Environment environment_;
  std::mutex code_turn_;
  std::pair<std::string, std::shared_ptr<const std::set<std::string>>> latest_code_;
  std::mutex image_turn_;
  std::map<std::string, Image> images_;
};

}  // namespace gpuherd
