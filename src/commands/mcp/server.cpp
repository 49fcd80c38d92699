#include "commands/mcp/server.h"

#include <csignal>
#include <deque>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/common/terminal.h"
#include "commands/mcp/descriptions.h"
#include "commands/mcp/message.h"
#include "commands/mcp/tools.h"

namespace sandboxd::mcp {
namespace {

constexpr std::size_t kMaxWaitingCalls = 256;
constexpr std::size_t kMaxBatch = 256;

// The responses so far to an array of messages. Null for a message that came alone.
using Batch = std::shared_ptr<Json>;

struct Call {
  Request request;
  Batch batch;
};

// Tools run one at a time, in the order asked, so an interrupt reaches only the call that was cancelled.
// Everything else is answered meanwhile.
class Server {
 public:
  Server(const cli::DaemonOptions& daemon, const cli::JobSource& job, const Options& options,
         FileSharer sharer, Fd signals)
      : signals_(std::move(signals)),
        text_bytes_(options.text_bytes),
        sharer_(std::move(sharer)),
        sandbox_(daemon, job, options.undo_calls,
                 {STDIN_FILENO, signals_.get(), [this] { on_input(); }, [this] { return intent_; }}) {}

  void run() {
    while (intent_ != Intent::quit) {
      if (waiting_.empty()) {
        sandbox_.idle();
        on_input();
      } else {
        run_next_call();
        send_finished_batches();
      }
    }
    sandbox_.close();
  }

 private:
  void on_input() {
    if (take_signal(signals_.get()) != 0) intent_ = Intent::quit;
    if (!is_readable(STDIN_FILENO)) return;
    const std::string bytes = read_once(STDIN_FILENO, 64 * kKiB).value_or("");
    lines_.add(bytes);
    if (bytes.empty()) lines_.finish();
    while (const auto line = lines_.next()) {
      if (const auto taken = take_line(*line); !taken) send(taken.error().response());
      send_finished_batches();
    }
    if (bytes.empty()) intent_ = Intent::quit;
  }

  Result<void, RpcError> take_line(const LineReader::Line& line) {
    Json message = TRY(parse_line(line));
    if (!message.is_array() || agreed_version_ != kVersionWithBatches) {
      return take(std::move(message), nullptr);
    }
    if (message.empty() || message.size() > kMaxBatch) {
      return Request{}.error(Code::invalid_request,
                             "a batch must have 1 to " + std::to_string(kMaxBatch) + " messages");
    }
    const Batch batch = batches_.emplace_back(std::make_shared<Json>(Json::array()));
    for (Json& each : message) {
      if (const auto taken = take(std::move(each), batch); !taken) respond(taken.error().response(), batch);
    }
    return {};
  }

  Result<void, RpcError> take(Json message, const Batch& batch) {
    Request request = TRY(parse_request(std::move(message)));
    if (request.id.is_null()) {
      if (request.method == "notifications/cancelled" && request.params.contains("requestId")) {
        cancel(request.params["requestId"]);
      }
      return {};
    }
    if (request.method == "initialize") {
      if (batch) return request.error(Code::invalid_request, "initialize cannot be part of a batch");
      Json result = TRY(initialize_result(request));
      agreed_version_ = result["protocolVersion"];
      send(request.response(std::move(result)));
      return {};
    }
    TRY(request.check_version(!agreed_version_.empty()));
    if (batch && request.is_modern) {
      return request.error(Code::invalid_request, "this request's protocol version has no batches");
    }
    if (request.method == "tools/call") return queue(std::move(request), batch);
    respond(TRY(reply_to(request)), batch);
    return {};
  }

  Result<Json, RpcError> reply_to(const Request& request) {
    const std::string& method = request.method;
    if (method == "tools/list") return list_tools(request);
    if (method == "ping" && !request.is_modern) return request.response(Json::object());
    if (method == "server/discover" && request.is_modern) {
      return request.cacheable_response(discover_result());
    }
    if (method == "subscriptions/listen" && request.is_modern) return acknowledgment(request);
    return request.error(Code::method_not_found, in_quotes(method) + " is not a method of this server");
  }

  Result<Json, RpcError> list_tools(const Request& request) {
    if (Field(request.params, "params")["cursor"]) {
      return request.error(Code::invalid_params, "the tools come on one page, so there is no such cursor");
    }
    const Result<Terms> terms = sandbox_.terms();
    if (!terms) cli::complain(terms.error().message);
    return request.cacheable_response(
        {{"tools", describe_tools(terms, sharer_, text_bytes_, request.is_modern)}});
  }

  Result<void, RpcError> queue(Request request, const Batch& batch) {
    const Field params(request.params, "params");
    if (!params["name"]) return request.error(Code::invalid_params, "name the tool to call");
    if (const auto name = params["name"].one_of(tool_names(), ""); !name) {
      return request.error(Code::invalid_params, "unknown tool: " + name.error().message);
    }
    if (const auto arguments = params["arguments"].members(); !arguments) {
      return request.error(Code::invalid_params, arguments.error().message);
    }
    if (waiting_.size() == kMaxWaitingCalls) {
      return request.error(Code::internal_error,
                           std::to_string(kMaxWaitingCalls) + " calls are waiting; wait for their answers");
    }
    if (!params["arguments"]) request.params["arguments"] = Json::object();
    waiting_.push_back({std::move(request), batch});
    return {};
  }

  void cancel(const Json& id) {
    std::erase_if(waiting_, [&](const Call& call) { return call.request.id == id; });
    if (running_ == id && intent_ == Intent::proceed) intent_ = Intent::cancel;
  }

  void run_next_call() {
    const auto [request, batch] = std::move(waiting_.front());
    waiting_.pop_front();
    running_ = request.id;
    Answer answer = call_tool(request.params["name"].get<std::string>(), request.params["arguments"],
                              sandbox_, sharer_, text_bytes_);
    running_.reset();
    if (intent_ == Intent::proceed) {
      const std::string notice = sandbox_.take_notice();
      if (!notice.empty()) answer.texts.insert(answer.texts.begin(), "[" + notice + "]");
      answer.new_handle = sandbox_.new_handle();
      const bool takes_links = request.is_modern || agreed_version_ >= kFirstVersionWithLinks;
      respond(request.response(answer.to_json(takes_links)), batch);
    }
    sandbox_.leave();
    if (intent_ == Intent::cancel) intent_ = Intent::proceed;
  }

  void respond(Json response, const Batch& batch) {
    if (batch) {
      batch->push_back(std::move(response));
    } else {
      send(response);
    }
  }

  // A batch is finished once no call holds it. One of only notifications and cancelled calls gets no answer.
  void send_finished_batches() {
    std::erase_if(batches_, [this](const Batch& batch) {
      const bool is_finished = batch.use_count() == 1;
      if (is_finished && !batch->empty()) send(*batch);
      return is_finished;
    });
  }

  void send(const Json& message) {
    if (!write_all(STDOUT_FILENO, to_text(message) + '\n')) intent_ = Intent::quit;
  }

  Fd signals_;
  std::size_t text_bytes_;
  FileSharer sharer_;
  Sandbox sandbox_;
  LineReader lines_{kMaxMessageBytes};
  std::deque<Call> waiting_;
  std::vector<Batch> batches_;
  std::optional<Json> running_;  // its id
  Intent intent_ = Intent::proceed;
  std::string agreed_version_;  // by initialize
};

}  // namespace

Result<int> serve(const cli::DaemonOptions& daemon, const cli::JobSource& job, const Options& options) {
  if (!job.words.empty() && job.words.front() == "-") {
    return fail("the job file cannot be stdin, which carries the protocol; name a file");
  }
  if (::isatty(STDIN_FILENO) == 1) {
    cli::complain("waiting for MCP messages; this command belongs in an MCP client's configuration");
  }
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  FileSharer sharer = TRY(FileSharer::create(options.share_dir, options.share_mib));
  Server(daemon, job, options, std::move(sharer), TRY(open_signal_fd({SIGHUP, SIGINT, SIGTERM}))).run();
  return 0;
}

}  // namespace sandboxd::mcp
