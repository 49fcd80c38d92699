#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/loop/log.h"
#include "base/sys/process.h"
#include "commands/common/gateway_url.h"
#include "commands/common/terminal.h"
#include "commands/gateway/daemon_source.h"
#include "commands/gateway/file_watch.h"
#include "commands/gateway/fleet_source.h"
#include "commands/gateway/listener.h"
#include "commands/gateway/routes.h"
#include "commands/gateway/server.h"
#include "sandboxd/socket_path.h"

namespace sandboxd::gateway {
namespace {

constexpr auto kMaxDrain = std::chrono::seconds(30);

struct Options {
  std::string listen = "127.0.0.1:8080";
  std::vector<std::string> policies{"default"};
  std::string socket = default_socket_path();
  std::string token_file, tokens_file, certificate_file, tls_key_file, signing_key_file;
  bool names_policy = false, has_websocket = false;
  ServerLimits limits;
  fleet::NatsOptions nats;
};

void describe(CLI::App& app, Options& options) {
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->type_name(type)->capture_default_str();
  };
  add("--listen", options.listen, "ADDRESS:PORT", "Any address but loopback needs a token");
  add("--policy", options.policies, "NAME",
      "One that callers may use; repeat for more. The first is their default, and that of /run_code");
  add("--token-file", options.token_file, "FILE",
      "Holds a token that callers share, which may also be in $SANDBOXD_TOKEN");
  CLI::Option* tokens = add("--tokens", options.tokens_file, "FILE",
                            "Lists tokens with names and policies. Each name is a caller of its own");
  app.add_flag("--websocket", options.has_websocket,
               "Carry the whole socket API, sessions too, for named tokens")
      ->needs(tokens);
  CLI::Option* certificate =
      add("--tls-cert", options.certificate_file, "FILE", "Serve HTTPS with this chain");
  certificate->needs(add("--tls-key", options.tls_key_file, "FILE", "Its private key")->needs(certificate));
  add("--key", options.signing_key_file, "FILE", "Sign callers' plain jobs with this key, from sbx keygen");
  add("--max-connections", options.limits.connections, "N", "Of clients, at one time")
      ->check(CLI::Range(2, 1'000'000).description(""));
  add("--buffer-mib", options.limits.buffer_mib, "N", "Memory for bodies, and as much for unread answers")
      ->check(CLI::Range(1, 1'000'000).description(""));
  add("--client-timeout", options.limits.client_timeout_s, "SECONDS",
      "For a client that sends or reads too slowly")
      ->check(CLI::Range(0.1, 3600.0).description(""));
  CLI::Option* socket =
      add("--socket", options.socket, "PATH", "The daemon's socket, also set by $SANDBOXD_SOCKET");
  fleet::add_nats_options(app, options.nats)->excludes(socket, tokens);
  app.footer(
      "Examples:\n  sbx serve --policy grading\n"
      "  sbx serve --listen 0.0.0.0:8443 --token-file token --tls-cert chain.pem --tls-key key.pem\n"
      "  sbx serve --listen 0.0.0.0:8443 --tokens tokens.json --websocket --tls-cert chain.pem --tls-key "
      "key.pem\n"
      "  sbx serve --nats tls://queue.example.com:4222 --key gateway.key");
}

// Each client may need a second fd, for the daemon.
Result<> fit_to_open_files(ServerLimits& limits) {
  constexpr rlim_t kOwnFiles = 192;
  rlimit files{};
  TRY(check(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit"));
  files.rlim_cur = files.rlim_max;
  TRY(check(::setrlimit(RLIMIT_NOFILE, &files), "setrlimit"));
  const std::size_t max_connections = (std::max(files.rlim_max, kOwnFiles + 4) - kOwnFiles) / 2;
  if (limits.connections <= max_connections) return {};
  limits.connections = max_connections;
  log::warning("the limit on open files allows only " + std::to_string(max_connections) +
               " connections; raise it");
  return {};
}

Result<> serve(Options options) {
  Endpoint endpoint = TRY(Endpoint::parse(options.listen));
  // Before any thread starts. A write to a client that has gone then fails, and no more.
  const Fd broken_pipes = TRY(open_signal_fd({SIGPIPE}));
  Fd signal_fd = TRY(open_signal_fd({SIGINT, SIGTERM}));
  EventLoop loop(2);
  FileWatch tokens_watch(loop, {options.tokens_file});
  FileWatch tls_watch(loop, {options.certificate_file, options.tls_key_file});

  const bool has_names = !options.tokens_file.empty();
  Guard guard = TRY(Guard::load(options.token_file, has_names));
  const auto read_named_tokens = [&]() -> Result<> {
    return guard.set_named_tokens(TRY(read_tokens(options.tokens_file)));
  };
  if (has_names) TRY(read_named_tokens());
  if (!endpoint.address.is_loopback() && !guard.has_token()) {
    return fail("to listen on " + endpoint.text() +
                " needs a token, or anyone could run jobs; give --token-file, or set $SANDBOXD_TOKEN");
  }
  TlsContext tls;
  if (!options.certificate_file.empty()) tls = TRY(load_tls(options.certificate_file, options.tls_key_file));
  if (options.has_websocket && !tls && !endpoint.address.is_loopback()) {
    return fail("--websocket on " + endpoint.text() + " needs TLS; give --tls-cert and --tls-key");
  }
  Intake intake{options.policies};
  if (!options.signing_key_file.empty()) intake.key = TRY(PrivateKey::read(options.signing_key_file));
  // Names have their own.
  if (has_names && !guard.has_shared_token() && !options.names_policy) options.policies.clear();
  if (options.nats.url.empty()) TRY(cli::check_is_path(options.socket));
  TRY(fit_to_open_files(options.limits));
  Fd listener = TRY(listen_on(endpoint));

  const std::unique_ptr<Source> source =
      options.nats.url.empty() ? daemon_source(loop, options.socket, options.policies, has_names)
                               : TRY(fleet_source(loop, options.nats));
  Health health(loop, *source);
  Metrics metrics;
  Routes routes({loop, *source, intake, metrics}, guard, health, options.has_websocket);
  Server server({loop, routes, metrics.load, options.limits, tls});
  tokens_watch.start([&]() -> Result<> {
    TRY(read_named_tokens());
    server.close_revoked(guard);
    return {};
  });
  tls_watch.start([&]() -> Result<> {
    server.set_tls(TRY(load_tls(options.certificate_file, options.tls_key_file)));
    return {};
  });
  Result<> outcome;
  health.start([&](Result<> first) {
    if (!first && first.error().code != EAGAIN) outcome = std::move(first);
    if (!outcome) return loop.stop();
    server.listen(std::move(listener));
    log::info((tls ? "serving on https://" : "serving on http://") + endpoint.text());
    if (!options.names_policy) {
      log::info(R"(/run_code uses the policy "default"; for numpy, pytest and C++, give --policy grading)");
    }
  });

  Watch signals(loop, std::move(signal_fd));
  Timer drain_timeout(loop);
  signals.when_readable([&] {
    take_signal(signals.fd());
    log::info("stopping, once the requests in hand are answered");
    signals.when_readable([&] { loop.stop(); });
    drain_timeout.after(kMaxDrain, [&] { loop.stop(); });
    server.drain([&] { loop.stop(); });
  });
  loop.run();
  return outcome;
}

}  // namespace
}  // namespace sandboxd::gateway

// sbx hands over its own arguments, of which the first is "serve".
int main(int argc, char** argv) {
  using namespace sandboxd;
  CLI::App app("Serve jobs over HTTP: POST /v1/jobs, and SandboxFusion's POST /run_code", "sbx serve");
  gateway::Options options;
  try {
    gateway::describe(app, options);
    const int skipped = argc > 1 ? 1 : 0;
    app.parse(argc - skipped, argv + skipped);
    options.names_policy = app.count("--policy") > 0;
    log::start("gateway", false);
    const Result<> served = gateway::serve(std::move(options));
    if (!served) cli::complain(served.error().message);
    return served ? 0 : 1;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    cli::complain(error.what());
    return 1;
  }
}
