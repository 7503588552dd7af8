/*
 * usage: client [http|https HOST PATH | tcp HOST PORT]...
 *
 * Prints each answer, or the number of the error. A request has API_TOKEN as its X-Api-Key.
 * The imports are spelt out in the canonical ABI, which leaves most results in memory.
 */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IMPORT(interface, name) \
	__attribute__((import_module("wasi:" interface "@" WASI_VERSION), import_name(name)))

typedef int Handle;
typedef const char *Text;
typedef union {
	uint8_t bytes[64];
	int words[16];
	uint64_t alignment;
} Result;

IMPORT("io/poll", "[method]pollable.block") void block(Handle);
IMPORT("io/streams", "[method]input-stream.blocking-read") void read_stream(Handle, uint64_t, Result *);
IMPORT("http/types", "[constructor]fields") Handle new_fields(void);
IMPORT("http/types", "[method]fields.append") void append(Handle, Text, size_t, Text, size_t, Result *);
IMPORT("http/types", "[constructor]outgoing-request") Handle new_request(Handle);
IMPORT("http/types", "[method]outgoing-request.set-scheme") int set_scheme(Handle, int, int, Text, size_t);
IMPORT("http/types", "[method]outgoing-request.set-authority") int set_authority(Handle, int, Text, size_t);
IMPORT("http/types", "[method]outgoing-request.set-path-with-query") int set_path(Handle, int, Text, size_t);
IMPORT("http/outgoing-handler", "handle") void send_request(Handle, int, Handle, Result *);
IMPORT("http/types", "[method]future-incoming-response.subscribe") Handle watch_response(Handle);
IMPORT("http/types", "[method]future-incoming-response.get") void get_response(Handle, Result *);
IMPORT("http/types", "[method]incoming-response.status") int status_of(Handle);
IMPORT("http/types", "[method]incoming-response.consume") void body_of(Handle, Result *);
IMPORT("http/types", "[method]incoming-body.stream") void stream_of(Handle, Result *);
IMPORT("sockets/instance-network", "instance-network") Handle network(void);
IMPORT("sockets/ip-name-lookup", "resolve-addresses") void resolve(Handle, Text, size_t, Result *);
IMPORT("sockets/ip-name-lookup", "[method]resolve-address-stream.subscribe") Handle watch_lookup(Handle);
IMPORT("sockets/ip-name-lookup", "[method]resolve-address-stream.resolve-next-address")
void next_address(Handle, Result *);
IMPORT("sockets/tcp-create-socket", "create-tcp-socket") void new_socket(int, Result *);
IMPORT("sockets/tcp", "[method]tcp-socket.subscribe") Handle watch_socket(Handle);
IMPORT("sockets/tcp", "[method]tcp-socket.start-connect")
void start_connect(Handle, Handle, int family, int port, int, int, int, int, int, int, int, int, int, int, Result *);
IMPORT("sockets/tcp", "[method]tcp-socket.finish-connect") void finish_connect(Handle, Result *);

static Result got;

/* The start of its first line, and its length. */
static void show(Handle stream, int to_its_end)
{
	char start[64] = "";
	size_t total = 0;

	for (read_stream(stream, 65536, &got); !got.bytes[0]; read_stream(stream, 65536, &got)) {
		if (!total)
			snprintf(start, sizeof start, "%.*s", got.words[2], (char *)got.words[1]);
		total += got.words[2];
		if (!to_its_end)
			break;
	}
	printf("%.*s (%zu)\n", (int)strcspn(start, "\n"), start, total);
}

static void fetch(int is_secure, Text host, Text path)
{
	Text token = getenv("API_TOKEN");
	Handle fields = new_fields(), request, response;

	if (token)
		append(fields, "x-api-key", strlen("x-api-key"), token, strlen(token), &got);
	request = new_request(fields);
	set_scheme(request, 1, is_secure, NULL, 0);
	set_authority(request, 1, host, strlen(host));
	set_path(request, 1, path, strlen(path));
	send_request(request, 0, 0, &got);
	response = got.words[2];
	block(watch_response(response));
	get_response(response, &got);
	if (got.bytes[16]) {
		printf("http error %d\n", got.bytes[24]);
		return;
	}
	response = got.words[6];
	printf("%d ", status_of(response));
	body_of(response, &got);
	stream_of(got.words[1], &got);
	show(got.words[1], 1);
}

static void dial(Text host, int port)
{
	Handle lookup, socket;
	uint8_t to[4];

	resolve(network(), host, strlen(host), &got);
	lookup = got.words[1];
	block(watch_lookup(lookup));
	/* The first that is IPv4. */
	do
		next_address(lookup, &got);
	while (!got.bytes[0] && got.bytes[2] && got.bytes[4]);
	if (got.bytes[0] || !got.bytes[2]) {
		puts("no address");
		return;
	}
	memcpy(to, &got.bytes[6], sizeof to);
	new_socket(0, &got);
	socket = got.words[1];
	start_connect(socket, network(), 0, port, to[0], to[1], to[2], to[3], 0, 0, 0, 0, 0, 0, &got);
	block(watch_socket(socket));
	finish_connect(socket, &got);
	if (got.bytes[0])
		puts("no connection");
	else
		show(got.words[1], 0);
}

int main(int count, char **words)
{
	for (int at = 1; at + 2 < count; at += 3) {
		if (!strcmp(words[at], "tcp"))
			dial(words[at + 1], atoi(words[at + 2]));
		else
			fetch(!strcmp(words[at], "https"), words[at + 1], words[at + 2]);
	}
}
