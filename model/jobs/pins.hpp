// What a job's folder and its image's name stood for at one moment.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace gpuherd {

// A project's sources.
struct Code {
  std::string id;      // of their tree in the code store; empty if they could not be stored
  std::string commit;  // empty outside a git work tree, and before its first commit
  bool modified = false;
  std::string root;
  std::string problem;  // why there is no id

  [[nodiscard]] std::string short_id() const { return id.substr(0, 8); }
  bool operator==(const Code&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.id, self.commit, self.modified, self.root, self.problem);
  }
};

// For a snapshot that runs on a host which does not have its project.
struct WayBack {
  // See StandIns.
  struct StandIn {
    std::string path;  // within the project
    bool is_folder = false;
    std::uint64_t size = 0;
    std::int64_t written_at = 0;  // in nanoseconds since 1970
    std::optional<std::string> contents;
    std::string digest;  // of the contents, or empty

    bool operator==(const StandIn&) const = default;
    static auto fields(auto& self) {
      return std::tie(self.path, self.is_folder, self.size, self.written_at, self.contents,
                      self.digest);
    }
  };

  std::string outbox;
  std::vector<StandIn> stand_ins;   // a folder comes before those in it
  std::vector<std::string> hidden;  // the host's own files and folders that stand-ins replace

  bool operator==(const WayBack&) const = default;
  static auto fields(auto& self) { return std::tie(self.outbox, self.stand_ins, self.hidden); }
};

struct Image {
  std::string name;       // as it was given
  std::string engine;     // "apptainer", "podman" or "docker"
  std::string reference;  // what the engine is given, which no later pull changes
  std::string digest;     // empty for a folder

  // The engine has a daemon or a monitor, and the container can outlive its client.
  [[nodiscard]] bool needs_removal() const { return engine != "apptainer"; }
  bool operator==(const Image&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.name, self.engine, self.reference, self.digest);
  }
};

// For many jobs at once.
struct Pins {
  struct OfFolder {
    std::string folder;
    Code code;

    static auto fields(auto& self) { return std::tie(self.folder, self.code); }
  };

  std::vector<OfFolder> codes;  // sorted by folder
  std::vector<Image> images;

  [[nodiscard]] std::optional<Code> code_of(const std::string& folder) const {
    const auto found = std::ranges::lower_bound(codes, folder, {}, &OfFolder::folder);
    return found != codes.end() && found->folder == folder ? std::optional(found->code)
                                                           : std::nullopt;
  }
  [[nodiscard]] std::optional<Image> image_of(const std::string& name) const {
    const auto found = std::ranges::find(images, name, &Image::name);
    return found != images.end() ? std::optional(*found) : std::nullopt;
  }
  static auto fields(auto& self) { return std::tie(self.codes, self.images); }
};

}  // namespace gpuherd
