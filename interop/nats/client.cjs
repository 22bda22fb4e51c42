// The official Node client against the server at argv[2]. It prints each step that passes.
const assert = require("node:assert/strict");
const { connect, headers } = require("@nats-io/transport-node");

async function main() {
  const client = await connect({ servers: process.argv[2], reconnectTimeWait: 100, maxReconnectAttempts: -1 });
  const status = client.status();
  const events = client.subscribe("js.events.*")[Symbol.asyncIterator]();
  for (let number = 0; number < 1000; number++) client.publish("js.events.a", `${number}`);
  for (let number = 0; number < 1000; number++) assert.equal((await events.next()).value.string(), `${number}`);
  console.log("publish and subscribe");

  const sent = headers();
  sent.append("Colour", "red");
  sent.append("Colour", "green");
  client.publish("js.events.b", "body", { headers: sent });
  const message = (await events.next()).value;
  assert.deepEqual([message.subject, message.headers.values("Colour"), message.string()], ["js.events.b", ["red", "green"], "body"]);
  console.log("headers");

  const workers = [0, 1].map(() => client.subscribe("js.work", { queue: "workers" }));
  for (let number = 0; number < 200; number++) client.publish("js.work");
  await client.flush();
  const [one, other] = workers.map((worker) => worker.getReceived());
  assert.ok(one + other === 200 && one > 0 && other > 0);
  console.log("queue group");

  client.subscribe("js.shout", { callback: (_, request) => request.respond(request.string().toUpperCase()) });
  assert.equal((await client.request("js.shout", "hi", { timeout: 10000 })).string(), "HI");
  await assert.rejects(client.request("js.nobody", "", { timeout: 10000 }), /no responders/);
  console.log("request");

  for await (const change of status) if (change.type === "reconnect") break;
  assert.equal((await client.request("js.shout", "again", { timeout: 10000 })).string(), "AGAIN");
  await client.close();
  console.log("reconnect");
}

main();
