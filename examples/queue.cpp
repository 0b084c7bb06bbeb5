// Runs a job file through the durable queue, and lists what became of its jobs.
#include <gpuherd/gpuherd.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  gpuherd::Queue queue;
  const gpuherd::JobRange jobs =
      queue.submit(gpuherd::load_job_file(argc > 1 ? argv[1] : "jobs.json"));
  queue.wait({jobs});
  int status = 0;
  for (const gpuherd::JobReport& job : queue.reports({jobs})) {
    std::cout << job.id.value << ' ' << job.name << ' ' << name_of(job.state) << '\n';
    if (job.state != gpuherd::JobState::succeeded) status = 1;
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
