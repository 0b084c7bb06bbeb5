#include "gpuherd/model/jobs/images.hpp"

#include <filesystem>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::chrono::hours kLongestPull{2};

std::string choose_engine(const std::string& name, const Environment& submitter) {
  if (name.starts_with('/')) return "apptainer";
  const bool is_url = name.find("://") != std::string::npos;
  for (const char* engine : {is_url ? "apptainer" : "podman", "podman", "docker", "apptainer"}) {
    if (find_program(engine, submitter, "/")) return engine;
  }
  fail("none of apptainer, podman and docker is installed");
}

void pull_with_apptainer(Image& image, const Environment& submitter, const std::string& folder) {
  if (!find_program(image.engine, submitter, "/")) fail("apptainer is not installed");
  image.reference = image.name;
  if (!image.name.starts_with('/')) {
    image.reference = path_under(folder, digest(image.name) + ".sif");
    if (!file_exists(image.reference)) {
      make_folder(folder, 0700);
      const std::string part = path_under(folder, random_token() + ".part");
      const bool is_url = image.name.find("://") != std::string::npos;
      run_tool({.words = {image.engine, "pull", part, (is_url ? "" : "docker://") + image.name},
                .environment = submitter,
                .limit = kLongestPull});
      std::filesystem::rename(part, image.reference);
    }
  }
  if (!file_exists(image.reference)) fail("there is no such file");
  if (file_exists(image.reference + "/.")) return;
  // Each build gets an id of its own, and a checksum would take a minute for a large image.
  for (const std::string& line :
       split(run_tool({{image.engine, "sif", "header", image.reference}, submitter}), '\n')) {
    if (line.starts_with("ID:")) image.digest = fmt::format("sif:{}", trim(line.substr(3)));
  }
}

void pull_with_daemon(Image& image, const Environment& submitter) {
  constexpr std::string_view kScheme = "docker://";
  if (image.name.starts_with('/'))
    fail("{0} takes no file or folder; `{0} load` or `{0} import` makes an image of one",
         image.engine);
  const std::string name = image.name.substr(image.name.starts_with(kScheme) ? kScheme.size() : 0);
  const ToolCall inspect{{image.engine, "image", "inspect", "--format",
                          "{{.Id}}{{range .RepoDigests}} {{.}}{{end}}", "--", name},
                         submitter};
  ToolOutput found = try_tool(inspect);
  if (found.wait_status != 0) {
    run_tool({.words = {image.engine, "pull", "--", name},
              .environment = submitter,
              .limit = kLongestPull});
    found.text = run_tool(inspect);
  }
  const std::vector<std::string> names = split(trim(found.text), ' ');
  // Another node can pull it by its registry's digest, and not by its id.
  const bool is_from_registry = names.size() > 1 && !names[1].starts_with("localhost/");
  image.reference = names.at(is_from_registry ? 1 : 0);
  image.digest = "sha256:" + image.reference.substr(image.reference.rfind(':') + 1);
}

}  // namespace

Image pull_image(const std::string& name, const std::string& engine_setting,
                 const Environment& submitter, const std::string& folder) try {
  Image image{name, engine_setting.empty() ? choose_engine(name, submitter) : engine_setting};
  if (image.needs_removal()) {
    pull_with_daemon(image, submitter);
  } else {
    pull_with_apptainer(image, submitter, folder);
  }
  return image;
} catch (const std::runtime_error& error) {
  fail("cannot get the image {}: {}", name, error.what());
}

}  // namespace gpuherd
