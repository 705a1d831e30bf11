#include "tools/server/operations.h"

#include <algorithm>

#include "protocol/grpc_service.pb.h"

namespace keelrt::server {
namespace {

using namespace inference;
using google::protobuf::Message;

void answer(Service& /*service*/, const ServerLiveRequest& /*request*/, ServerLiveResponse& response) {
  response.set_live(true);
}

void answer(Service& service, const ServerReadyRequest& /*request*/, ServerReadyResponse& response) {
  response.set_ready(service.is_ready());
}

void answer(Service& service, const ModelReadyRequest& request, ModelReadyResponse& response) {
  try {
    response.set_ready(service.repository.find(request.name(), request.version()) && !service.why_stopping());
  } catch (const Refusal&) {
    response.set_ready(false);
  }
}

void answer(Service& service, const ServerMetadataRequest& /*request*/, ServerMetadataResponse& response) {
  response.set_name("keelrt");
  response.set_version(version());
  for (const char* name : {"classification", "model_repository", "schedule_policy", "model_configuration",
                           "binary_tensor_data", "parameters", "statistics"}) {
    response.add_extensions(name);
  }
  if (!service.settings.shares_memory) return;
  response.add_extensions("system_shared_memory");
  response.add_extensions("cuda_shared_memory");
}

void describe(const TensorSpec& tensor, ModelMetadataResponse::TensorMetadata& metadata) {
  metadata.set_name(tensor.name);
  metadata.set_datatype(tensor.type->name);
  for (const int64_t size : tensor.shape) metadata.add_shape(size);
}

void answer(Service& service, const ModelMetadataRequest& request, ModelMetadataResponse& response) {
  const std::shared_ptr<Model> model = service.repository.find(request.name(), request.version());
  response.set_name(model->spec().name);
  response.set_platform(model->spec().config->platform());
  for (const auto& each : service.repository.versions_of(request.name())) {
    if (request.version().empty() || each == model) response.add_versions(each->spec().version);
  }
  for (const TensorSpec& input : model->spec().inputs) describe(input, *response.add_inputs());
  for (const TensorSpec& output : model->spec().outputs) describe(output, *response.add_outputs());
}

void answer(Service& service, const ModelConfigRequest& request, ModelConfigResponse& response) {
  *response.mutable_config() = *service.repository.find(request.name(), request.version())->spec().config;
}

void describe(const Tally& tally, StatisticDuration* duration) {
  duration->set_count(tally.count);
  duration->set_ns(tally.nanoseconds);
}

template <class Parent>
void describe(const RunTallies& tallies, Parent& parent) {
  describe(tallies.input, parent.mutable_compute_input());
  describe(tallies.infer, parent.mutable_compute_infer());
  describe(tallies.output, parent.mutable_compute_output());
}

void describe(const Model& model, ModelStatistics& message) {
  const Statistics now = model.statistics();
  message.set_name(model.spec().name);
  message.set_version(model.spec().version);
  message.set_last_inference(now.last_inference_ms);
  message.set_inference_count(now.rows);
  message.set_execution_count(now.runs);
  InferStatistics& requests = *message.mutable_inference_stats();
  describe(now.success, requests.mutable_success());
  describe(now.failure, requests.mutable_fail());
  describe(now.queue, requests.mutable_queue());
  describe(now.compute, requests);
  // perf_analyzer reads these without looking whether they are there.
  requests.mutable_cache_hit();
  requests.mutable_cache_miss();
  for (const auto& [size, tallies] : now.by_batch_size) {
    InferBatchStatistics& batches = *message.add_batch_stats();
    batches.set_batch_size(size);
    describe(tallies, batches);
  }
  for (size_t reason = 0; reason < kClosingNames.size(); ++reason)
    (*message.mutable_batch_close_reasons())[std::string(kClosingNames[reason])] = now.closings[reason];
}

void answer(Service& service, const ModelStatisticsRequest& request, ModelStatisticsResponse& response) {
  const auto named = request.name().empty() ? nullptr : service.repository.find(request.name(), request.version());
  if (named && !request.version().empty()) return describe(*named, *response.add_model_stats());
  for (const auto& model : service.repository.versions_of(request.name()))
    describe(*model, *response.add_model_stats());
}

void answer(Service& service, const RepositoryIndexRequest& request, RepositoryIndexResponse& response) {
  for (const IndexRow& row : service.repository.index()) {
    if (request.ready() && row.state != "READY") continue;
    RepositoryIndexResponse::ModelIndex& model = *response.add_models();
    model.set_name(row.name);
    model.set_version(row.version);
    model.set_state(row.state);
    model.set_reason(row.reason);
  }
}

void require_control(const Service& service) {
  if (service.settings.control != ControlMode::Explicit)
    refuse(Fault::Forbidden, "loading and unloading are off; start the server with --model-control-mode explicit");
}

void answer(Service& service, const RepositoryModelLoadRequest& request, RepositoryModelLoadResponse& /*response*/) {
  require_control(service);
  for (const auto& [key, value] : request.parameters()) {
    if (key == "config" || key.starts_with("file:"))
      refuse(Fault::Forbidden, "no model or config is accepted over the network; put it in the repository");
  }
  service.repository.load(request.model_name());
}

void answer(Service& service, const RepositoryModelUnloadRequest& request,
            RepositoryModelUnloadResponse& /*response*/) {
  require_control(service);
  service.repository.unload(request.model_name());
}

void require_sharing(const Service& service) {
  if (!service.settings.shares_memory)
    refuse(Fault::Forbidden, "shared memory is off; start the server with --allow-shared-memory");
}

void answer(Service& service, const SystemSharedMemoryRegisterRequest& request,
            SystemSharedMemoryRegisterResponse& /*response*/) {
  require_sharing(service);
  KeelrtDevice* gpu = nullptr;
  if (const std::vector<int>& gpus = service.repository.gpus(); !gpus.empty())
    detail::check(keelrt_device_open(formatted("cuda:{}", gpus.front()).c_str(), &gpu));
  service.regions.add_system(request.name(), request.key(), request.offset(), request.byte_size(), gpu);
}

void answer(Service& service, const CudaSharedMemoryRegisterRequest& request,
            CudaSharedMemoryRegisterResponse& /*response*/) {
  require_sharing(service);
  service.regions.add_cuda(request.name(), request.raw_handle(), request.device_id(), request.byte_size());
}

void answer(Service& service, const SystemSharedMemoryStatusRequest& request,
            SystemSharedMemoryStatusResponse& response) {
  for (const auto& region : service.regions.list(RegionKind::System, request.name())) {
    auto& status = (*response.mutable_regions())[region->name];
    status.set_name(region->name);
    status.set_key(region->key);
    status.set_offset(region->offset);
    status.set_byte_size(region->bytes);
  }
}

void answer(Service& service, const CudaSharedMemoryStatusRequest& request, CudaSharedMemoryStatusResponse& response) {
  for (const auto& region : service.regions.list(RegionKind::Cuda, request.name())) {
    auto& status = (*response.mutable_regions())[region->name];
    status.set_name(region->name);
    status.set_device_id(keelrt_device_info(region->gpu)->ordinal);
    status.set_byte_size(region->bytes);
  }
}

void answer(Service& service, const SystemSharedMemoryUnregisterRequest& request,
            SystemSharedMemoryUnregisterResponse& /*response*/) {
  service.regions.remove(RegionKind::System, request.name());
}

void answer(Service& service, const CudaSharedMemoryUnregisterRequest& request,
            CudaSharedMemoryUnregisterResponse& /*response*/) {
  service.regions.remove(RegionKind::Cuda, request.name());
}

template <class Request, class Response>
Operation operation(std::string_view method, Waits waits) {
  return {method, waits, &Request::default_instance(), &Response::default_instance(),
          [](Service& service, const Message& request, Message& response) {
            answer(service, static_cast<const Request&>(request), static_cast<Response&>(response));
          }};
}

}  // namespace

const Operation& operation_named(std::string_view method) {
#define KEEL_OPERATION(Method, waits) operation<Method##Request, Method##Response>(#Method, Waits::waits)
  static const std::array operations{
      KEEL_OPERATION(ServerLive, Never),
      KEEL_OPERATION(ServerReady, Never),
      KEEL_OPERATION(ServerMetadata, Never),
      KEEL_OPERATION(ModelReady, Never),
      KEEL_OPERATION(ModelMetadata, Never),
      KEEL_OPERATION(ModelConfig, Never),
      KEEL_OPERATION(ModelStatistics, Never),
      KEEL_OPERATION(RepositoryIndex, ForSystem),
      KEEL_OPERATION(RepositoryModelLoad, ForLoads),
      KEEL_OPERATION(RepositoryModelUnload, ForLoads),
      KEEL_OPERATION(SystemSharedMemoryStatus, Never),
      KEEL_OPERATION(SystemSharedMemoryRegister, ForSystem),
      KEEL_OPERATION(SystemSharedMemoryUnregister, ForSystem),
      KEEL_OPERATION(CudaSharedMemoryStatus, Never),
      KEEL_OPERATION(CudaSharedMemoryRegister, ForSystem),
      KEEL_OPERATION(CudaSharedMemoryUnregister, ForSystem),
  };
#undef KEEL_OPERATION
  const auto* found = std::ranges::find(operations, method, &Operation::method);
  if (found == operations.end()) refuse(Fault::Unsupported, "KeelRT does not offer {}", method);
  return *found;
}

Call::Call(std::string_view method)
    : operation(operation_named(method)), request(operation.request->New()), response(operation.response->New()) {}

Call::~Call() = default;

bool Call::is_open_to_all(std::string_view method) { return method == "ServerLive" || method == "ServerReady"; }

}  // namespace keelrt::server
