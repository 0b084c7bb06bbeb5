#include "gpuherd/model/jobs/job_record.hpp"
#include "gpuherd/model/protocols/arbiter_protocol.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"
#include "gpuherd/model/protocols/wire_enums.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {

GPUHERD_ON_THE_WIRE(Request);
GPUHERD_ON_THE_WIRE(Reply);
GPUHERD_ON_THE_WIRE(ArbiterRequest);
GPUHERD_ON_THE_WIRE(ArbiterReply);
GPUHERD_ON_THE_WIRE(WorkerOrder);
GPUHERD_ON_THE_WIRE(TileEnded);
GPUHERD_ON_THE_WIRE(KeeperOrder);
GPUHERD_ON_THE_WIRE(CommandEnded);
GPUHERD_ON_THE_WIRE(KeeperRecord);
GPUHERD_ON_THE_WIRE(WardenRequest);
GPUHERD_ON_THE_WIRE(WardenNews);
GPUHERD_ON_THE_WIRE(SampleRequest);
GPUHERD_ON_THE_WIRE(Sample);

GPUHERD_ON_THE_WIRE(Code);
GPUHERD_ON_THE_WIRE(WayBack);
GPUHERD_ON_THE_WIRE(JobSpec);
GPUHERD_ON_THE_WIRE(SweepTerms);
GPUHERD_ON_THE_WIRE(JobRecord);
GPUHERD_ON_THE_WIRE(SubmissionRecord);
GPUHERD_ON_THE_WIRE(KernelSource);

}  // namespace gpuherd
