/* Carries out the commands in its arguments, one after the other. */

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

static void copy(FILE *from)
{
	char bytes[4096];

	for (size_t length; (length = fread(bytes, 1, sizeof bytes, from));)
		fwrite(bytes, 1, length, stdout);
}

/* Without a text, it prints the file. */
static void use_file(const char *path, const char *text)
{
	FILE *file = fopen(path, text ? "w" : "r");

	if (!file) {
		printf("%s: %s\n", path, strerror(errno));
		return;
	}
	if (text)
		fprintf(file, "%s\n", text);
	else
		copy(file);
	fclose(file);
}

/* Answers each line with its number. */
static void count_lines(void)
{
	char line[256];

	puts("ready");
	for (int number = 1; fgets(line, sizeof line, stdin); number++)
		printf("%d %s", number, line);
}

static void grow(void)
{
	for (;;) {
		volatile char *block = malloc(1 << 20);

		for (int at = 0; at < 1 << 20; at += 4096)
			block[at] = 1;
	}
}

/* Arithmetic, branches, loads and stores. */
static uint64_t compute(long millions)
{
	static uint64_t table[4096];
	uint64_t state = 1;

	for (int64_t left = millions * 1000000LL; left; left--) {
		state = state * 6364136223846793005u + 1442695040888963407u;
		table[state >> 52] += state & 1 << 20 ? state : table[state >> 40 & 4095];
	}
	return table[0];
}

static int descend(int depth)
{
	static int (*volatile next)(int) = descend;

	return next(depth + 1) + 1;
}

static int is(const char *word, const char *command)
{
	return !strcmp(word, command);
}

int main(int count, char **words)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (int at = 1; at < count; at++) {
		const char *word = words[at];

		if (is(word, "name")) {
			puts(words[0]);
		} else if (is(word, "say")) {
			puts(words[++at]);
		} else if (is(word, "complain")) {
			fprintf(stderr, "%s\n", words[++at]);
		} else if (is(word, "env")) {
			for (char **entry = environ; *entry; entry++)
				puts(*entry);
		} else if (is(word, "cat")) {
			copy(stdin);
		} else if (is(word, "read")) {
			use_file(words[++at], NULL);
		} else if (is(word, "write")) {
			use_file(words[at + 1], words[at + 2]);
			at += 2;
		} else if (is(word, "tty")) {
			puts(isatty(1) ? "a terminal" : "no terminal");
		} else if (is(word, "count")) {
			count_lines();
		} else if (is(word, "yes")) {
			while (write(1, "y\n", 2)) {}
		} else if (is(word, "loop")) {
			for (volatile int spin = 1; spin;) {}
		} else if (is(word, "grow")) {
			grow();
		} else if (is(word, "compute")) {
			printf("%llu\n", (unsigned long long)compute(atol(words[++at])));
		} else if (is(word, "descend")) {
			return descend(0);
		} else if (is(word, "trap")) {
			__builtin_trap();
		} else if (is(word, "exit")) {
			exit(atoi(words[++at]));
		} else {
			fprintf(stderr, "no command %s\n", word);
			return 2;
		}
	}
}
