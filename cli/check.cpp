#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/submission.hpp"
#include "gpuherd/client/output/job_request.hpp"
#include "gpuherd/client/output/table.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

void for_each_job(const Submission& submission, const auto& visit) {
  auto job = submission.jobs.begin();
  for (const JobGroup& group : submission.groups) {
    for (std::uint64_t done = 0; done < group.size; ++done) visit(*job++, group.terms);
  }
}

void print_json(const Submission& submission) {
  JsonWriter json;
  json.object([&] {
    json.key("jobs").list([&] {
      for_each_job(submission, [&](const JobSpec& job, const SweepTerms& sweep) {
        json.object([&] {
          write_request_members(json, job, sweep);
          json.member("held", job.held);
        });
        print(json.take());
      });
    });
  });
  print(json.take());
}

}  // namespace

int check_command(CommandLine& line) {
  SubmitOptions options(line);
  line.parse();
  Queue queue;
  const Submission submission = read_submission(options, queue);
  if (options.json) {
    print_json(submission);
    return 0;
  }

  Table table({">#", "NAME", "DOES", ""});
  std::size_t position = 0;
  for_each_job(submission, [&](const JobSpec& job, const SweepTerms& sweep) {
    std::vector<std::string> terms = terms_of(job, sweep);
    if (job.held) terms.emplace_back("held");
    table.add({std::to_string(++position), job.name, describe(job), join(terms, "; ")});
  });
  print((table.empty() ? "" : table.text()) + counted(submission.jobs.size(), "job") + '\n');
  return 0;
}

}  // namespace gpuherd
