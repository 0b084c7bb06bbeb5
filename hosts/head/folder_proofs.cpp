#include "gpuherd/hosts/head/folder_proofs.hpp"

#include <unistd.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

void FolderProofs::prove(std::vector<std::string> folders, Done done) {
  for (; !folders.empty(); folders.pop_back()) {
    const std::string name = folders.back();
    Folder& folder = folders_[name];
    if (folder.valid_until <= EventLoop::now()) {
      folder.waiting.emplace_back(
          [this, folders = std::move(folders), done = std::move(done)] { prove(folders, done); });
      if (folder.waiting.size() == 1) ask(name);
      return;
    }
    if (!folder.why_not.empty()) return done(folder.why_not);
  }
  done("");
}

void FolderProofs::ask(const std::string& folder) {
  const std::shared_ptr<const std::string> file(
      new std::string(new_proof_in(folder)), [&loop = loop_](const std::string* path) {
        loop.in_background(
            [path = std::shared_ptr<const std::string>(path)] { unlink(path->c_str()); },
            [](const std::exception_ptr& /*error*/) {});
      });
  const auto secret = std::make_shared<std::string>();
  loop_.in_background(
      [secret, path = *file] { *secret = make_proof(path); },
      [=, this, alive = std::weak_ptr(alive_)](const std::exception_ptr& error) {
        if (alive.expired()) return;
        if (error)
          return settle(
              folder,
              fmt::format("{} cannot be written, and so not be proved to be shared", folder));
        folders_[folder].file = file;
        folders_[folder].secret = *secret;
        send_(Proof{*file});
      });
}

void FolderProofs::on_answer(const Proof& answer) {
  const auto asked = std::ranges::find_if(folders_, [&](const auto& entry) {
    return entry.second.file && *entry.second.file == answer.path;
  });
  if (asked == folders_.end()) return;
  const std::string folder = asked->first;
  settle(folder, answer.secret == asked->second.secret ? "" : folder + " is not shared");
}

void FolderProofs::settle(const std::string& folder, std::string why_not) {
  // A mount may come or go.
  const Seconds lasts{why_not.empty() ? 600 : 50};
  std::erase_if(folders_, [](const auto& entry) {
    return entry.second.waiting.empty() && entry.second.valid_until < EventLoop::now();
  });
  const Folder before =
      std::exchange(folders_[folder], {std::move(why_not), EventLoop::now() + lasts});
  for (const Callback& go_on : before.waiting) go_on();
}

}  // namespace gpuherd
