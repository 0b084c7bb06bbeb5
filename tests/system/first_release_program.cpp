// Written against the first release. It must go on compiling as it is.
#include <gpuherd/client/client.hpp>
#include <gpuherd/client/queue.hpp>
#include <gpuherd/client/task.hpp>
#include <gpuherd/cluster/binding.hpp>
#include <gpuherd/common/jobfile/job_file.hpp>
#include <iostream>

int main(int /*argc*/, char** argv) {
  using namespace gpuherd;
  Client client(StateFolder::from_environment());
  const Buffer<float> x = client.allocate<float>(1);
  const Buffer<float> y = client.allocate<float>(1);
  x[0] = 9;
  const Result& result = client.submit(square_root(x, y)).wait();

  Queue queue;
  const Submission submission = load_job_file(argv[1]);
  const JobRanges jobs = merge_ranges({queue.submit(submission, Submitter::this_process())});
  const Tally tally = queue.wait(jobs, WaitOptions{}).value_or(Tally{});
  const Overview overview = queue.overview(jobs, 1);
  queue.clean(queue.select({}, Select::Scope::failed));
  const auto bind = [] { return bind_this_rank().placement.devices.front().id; };
  std::cout << y[0] << ' ' << tally[JobState::failed] << ' '
            << (argv[2] != nullptr ? bind() : overview.devices.at(0).device.id) << '\n';
  return name_of(result.state) == "succeeded" && count_jobs(jobs) == 2 ? 0 : 1;
}
