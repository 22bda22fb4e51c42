/* The official C client against the server at argv[1]. It prints each step that passes. */
#include <nats/nats.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))
#define OK(call) CHECK((call) == NATS_OK)

enum { WAIT_MS = 10000 };

static void reconnected(natsConnection *client, void *back) {
    (void)client;
    sem_post(back);
}

static void echo(natsConnection *client, natsSubscription *subscription, natsMsg *request, void *closure) {
    (void)subscription, (void)closure;
    OK(natsConnection_PublishString(client, natsMsg_GetReply(request), natsMsg_GetData(request)));
    natsMsg_Destroy(request);
}

static void expect_echo(natsConnection *client, const char *text) {
    natsMsg *reply = NULL;
    OK(natsConnection_RequestString(&reply, client, "c.echo", text, WAIT_MS));
    CHECK(!strcmp(natsMsg_GetData(reply), text));
    natsMsg_Destroy(reply);
}

int main(int argc, char **argv) {
    natsOptions *options = NULL;
    natsConnection *client = NULL;
    natsSubscription *events = NULL, *responder = NULL, *workers[2] = {NULL, NULL};
    natsMsg *message = NULL;
    sem_t back;
    CHECK(argc == 2 && !sem_init(&back, 0, 0) && !setvbuf(stdout, NULL, _IOLBF, 0));
    OK(natsOptions_Create(&options));
    OK(natsOptions_SetURL(options, argv[1]));
    OK(natsOptions_SetReconnectWait(options, 100));
    OK(natsOptions_SetMaxReconnect(options, 1000));
    OK(natsOptions_SetReconnectedCB(options, reconnected, &back));
    OK(natsConnection_Connect(&client, options));

    OK(natsConnection_SubscribeSync(&events, client, "c.events.*"));
    for (int number = 0; number < 1000; number++) OK(natsConnection_Publish(client, "c.events.a", &number, sizeof number));
    for (int number = 0; number < 1000; number++) {
        OK(natsSubscription_NextMsg(&message, events, WAIT_MS));
        CHECK(!memcmp(natsMsg_GetData(message), &number, sizeof number));
        natsMsg_Destroy(message);
    }
    puts("publish and subscribe");

    const char *colour = "";
    OK(natsMsg_Create(&message, "c.events.b", NULL, "body", 4));
    OK(natsMsgHeader_Set(message, "Colour", "red"));
    OK(natsConnection_PublishMsg(client, message));
    natsMsg_Destroy(message);
    OK(natsSubscription_NextMsg(&message, events, WAIT_MS));
    OK(natsMsgHeader_Get(message, "Colour", &colour));
    CHECK(!strcmp(colour, "red") && !strcmp(natsMsg_GetData(message), "body"));
    natsMsg_Destroy(message);
    puts("headers");

    int shares[2] = {0, 0};
    for (int i = 0; i < 2; i++) OK(natsConnection_QueueSubscribeSync(&workers[i], client, "c.work", "workers"));
    for (int number = 0; number < 200; number++) OK(natsConnection_PublishString(client, "c.work", ""));
    OK(natsConnection_Flush(client));
    for (int i = 0; i < 2; i++) OK(natsSubscription_GetPending(workers[i], &shares[i], NULL));
    CHECK(shares[0] + shares[1] == 200 && shares[0] > 0 && shares[1] > 0);
    puts("queue group");

    OK(natsConnection_Subscribe(&responder, client, "c.echo", echo, NULL));
    expect_echo(client, "hi");
    CHECK(natsConnection_RequestString(&message, client, "c.nobody", "", WAIT_MS) == NATS_NO_RESPONDERS);
    puts("request");

    sem_wait(&back);
    expect_echo(client, "again");
    natsConnection_Close(client);
    puts("reconnect");
    return 0;
}
