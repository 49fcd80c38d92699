#pragma once

#include <list>
#include <map>
#include <memory>

#include "contract/catalog.h"
#include "supervisor/api/connection.h"
#include "supervisor/api/method.h"

namespace sandboxd {

// Accepts clients, and finds out who each is. An admin for whom there is no room still gets an *emergency*
// connection, which starts no work.
class Server {
 public:
  Server(EventLoop& loop, const Catalog& catalog, Connection::Barrier barrier, Connection::Handler handler)
      : loop_(loop),
        catalog_(catalog),
        barrier_(std::move(barrier)),
        handler_(std::move(handler)),
        pause_(loop) {}

  [[nodiscard]] std::vector<Method> methods();
  void listen(Fd socket);
  void adopt(Fd socket, std::function<void()> on_closed = nullptr);
  [[nodiscard]] bool has_unsent_answers() const;

 private:
  struct Client {
    std::shared_ptr<Connection> connection;
    int socket = -1;
    bool is_counted = false;  // among its caller's, as an emergency one is not
  };

  void accept();
  Checked<> check_room(const CallerId& caller, int socket);
  void serve(Client& client, const std::shared_ptr<Call>& call, rpc::Request request);
  Checked<> act_as(const Asked& asked);
  void welcome(Fd socket, Caller caller, const std::function<void()>& on_closed);

  EventLoop& loop_;
  const Catalog& catalog_;
  Connection::Barrier barrier_;
  Connection::Handler handler_;
  Watch listener_;
  Timer pause_;
  std::list<Client> clients_;
  const Client* serving_ = nullptr;  // while the handler has its request
  std::list<Client*> emergencies_;   // the oldest first
  std::map<CallerId, std::size_t> connections_of_;
};

}  // namespace sandboxd
