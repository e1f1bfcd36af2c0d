/* Spawning. The program is its own child, and then its first argument names the child's part. */
#include "job.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

static char self[4096], **arguments;
static MPI_Comm parent;

static int remote_size(MPI_Comm comm) {
    int count;
    OK(MPI_Comm_remote_size(comm, &count));
    return count;
}

static int attribute(int keyval) {
    int *value, found;
    OK(MPI_Comm_get_attr(WORLD, keyval, &value, &found));
    return found ? *value : -1;
}

static MPI_Info hint(const char *key, const char *value) {
    MPI_Info info;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, key, value));
    return info;
}

static MPI_Comm spawn(MPI_Comm parents, char *part, int count, MPI_Info info) {
    MPI_Comm children;
    OK(MPI_Comm_spawn(self, (char *[]){part, NULL}, count, info, 0, parents, &children, MPI_ERRCODES_IGNORE));
    return children;
}

/* Both sides call it: all of them end up in one communicator, and part again. */
static void meet(MPI_Comm *link, int are_children) {
    MPI_Comm all;
    int one = 1, sum, near;
    OK(MPI_Comm_size(*link, &near));
    OK(MPI_Intercomm_merge(*link, are_children, &all));
    OK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, all));
    CHECK(sum == near + remote_size(*link));
    OK(MPI_Comm_disconnect(&all));
    OK(MPI_Comm_disconnect(link));
}

static void meet_children(MPI_Comm children, int count) {
    CHECK(remote_size(children) == count);
    meet(&children, 0);
}

static void child(void) {
    meet(&parent, 1);
    OK(MPI_Comm_get_parent(&parent));
    CHECK(parent == MPI_COMM_NULL);
}

static char long_word[100000];
static char *odd_words[] = {"odd_child", "", " a=b c ", "%41\nendcmd\n", "\xff'\"\\", ":", long_word, NULL};

static void odd_child(void) {
    char directory[16], name[MPI_MAX_OBJECT_NAME];
    int length;
    for (int i = 0; odd_words[i]; i++) SAME(arguments[i + 1], odd_words[i]);
    CHECK(!arguments[COUNT(odd_words)] && rank == 0 && size == 3 && attribute(MPI_APPNUM) == 0);
    SAME(getcwd(directory, sizeof directory), "/");
    OK(MPI_Comm_get_name(parent, name, &length));
    SAME(name, "MPI_COMM_PARENT");
    meet_children(spawn(WORLD, "child", 1, MPI_INFO_NULL), 1);
    child();
}

static void second_child(void) {
    CHECK(rank > 0 && attribute(MPI_APPNUM) == 1);
    CHECK(attribute(MPI_UNIVERSE_SIZE) == -1 || attribute(MPI_UNIVERSE_SIZE) > size);
    meet_children(spawn(WORLD, "ignored off the root", -1, MPI_INFO_NULL), 1);
    child();
}

static void family(void) {
    MPI_Comm children;
    char *folder = strdup(self), *name = strrchr(folder, '/');
    *name++ = 0;
    MPI_Info infos[] = {hint("wdir", "/"), hint("soft", "0:8:2")};
    OK(MPI_Info_set(infos[0], "path", folder));
    int codes[] = {-1, -1, -1, -1, -1};
    char **argvs[] = {odd_words, (char *[]){"second_child", NULL}};
    OK(MPI_Comm_spawn_multiple(2, (char *[]){name, self}, argvs, (int[]){1, 3}, infos, size - 1, WORLD, &children, codes));
    CHECK(!memcmp(codes, (int[]){MPI_SUCCESS, MPI_SUCCESS, MPI_SUCCESS, MPI_ERR_SPAWN, -1}, sizeof codes));
    meet_children(children, 3);
    OK(MPI_Info_set(MPI_INFO_ENV, "map_by", "ppr:1:node"));
    meet_children(spawn(MPI_COMM_SELF, "child", 2, MPI_INFO_ENV), 2);
}

/* Two processes of a shell's command, in which $0 is this program, must fail with this class and text. */
static void refused(char *program, char *command, MPI_Info info, int class, const char *cause) {
    MPI_Comm children;
    char text[MPI_MAX_ERROR_STRING];
    int length, codes[2] = {0};
    int code = MPI_Comm_spawn(program, (char *[]){"-c", command, self, NULL}, 2, info, 0, WORLD, &children, codes);
    OK(MPI_Error_string(code, text, &length));
    if (class != MPI_ERR_SPAWN && rank > 0) class = MPI_ERR_SPAWN, cause = "the root";
    if (!strstr(text, cause)) fprintf(stderr, "expected %s in: %s\n", cause, text);
    CHECK(code == class && children == MPI_COMM_NULL && strstr(text, cause));
    CHECK(class != MPI_ERR_SPAWN || !strcmp(cause, "the root") || (codes[0] == class && codes[1] == class));
}

static void failures(void) {
    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN));
    refused("./missing", "", MPI_INFO_NULL, MPI_ERR_SPAWN, "no such program");
    refused("/", "", MPI_INFO_NULL, MPI_ERR_SPAWN, "Permission denied");
    refused("sh", "", hint("wdir", "/missing"), MPI_ERR_SPAWN, "cannot enter /missing");
    refused("sh", "", MPI_INFO_NULL, MPI_ERR_SPAWN, "without calling MPI_Init");
    refused("sh", "[ $PMI_RANK = 1 ] && kill -9 $$; exec $0 child", MPI_INFO_NULL, MPI_ERR_SPAWN, "signal 9");
    refused("sh", "exec sleep 600", hint("timeout", "0.1"), MPI_ERR_SPAWN, "timeout of 0.1 s");
    refused("sh", "", hint("soft", "3:4"), MPI_ERR_SPAWN, "soft counts");
    refused("sh", "", hint("soft", "some"), MPI_ERR_INFO_VALUE, "`soft`");
    refused(NULL, "", MPI_INFO_NULL, MPI_ERR_ARG, "null pointer");
    meet_children(spawn(WORLD, "child", 1, MPI_INFO_NULL), 1);
}

static void aborting_child(void) {
    OK(MPI_Barrier(parent));
    MPI_Abort(WORLD, 7);
}

static void children_abort(void) {
    MPI_Comm children = spawn(WORLD, "aborting_child", 1, MPI_INFO_NULL);
    OK(MPI_Barrier(children));
    MPI_Barrier(children);
}

/* It keeps the output open, so a test that reads to the end sees it if it is left behind. */
static void idle_child(void) {
    OK(MPI_Barrier(parent));
    pause();
}

static void parent_dies(void) {
    OK(MPI_Barrier(spawn(WORLD, "idle_child", 2, MPI_INFO_NULL)));
    _exit(5);
}

static void late_child(void) {
    child();
    usleep(200000);
    puts("the child is done");
}

static void check_childless(void) {
    puts("the parent is done");
    CHECK(wait(NULL) == -1 && errno == ECHILD);
}

static void finalize_waits(void) {
    meet_children(spawn(WORLD, "late_child", 1, MPI_INFO_NULL), 1);
    atexit(check_childless);
}

static void *spawn_twice(void *own) {
    for (int round = 0; round < 2; round++) meet_children(spawn(*(MPI_Comm *)own, "child", 1, MPI_INFO_NULL), 1);
    return NULL;
}

static void threads(void) {
    MPI_Comm own[3];
    pthread_t spawners[COUNT(own)];
    for (int i = 0; i < COUNT(own); i++) OK(MPI_Comm_dup(WORLD, &own[i]));
    for (int i = 0; i < COUNT(own); i++) CHECK(!pthread_create(&spawners[i], NULL, spawn_twice, &own[i]));
    for (int i = 0; i < COUNT(own); i++) CHECK(!pthread_join(spawners[i], NULL));
}

static void placed_child(void) {
    char host[MPI_MAX_PROCESSOR_NAME];
    int length;
    OK(MPI_Get_processor_name(host, &length));
    printf("rank %d of %d on %s\n", rank, size, host);
    child();
}

/* Four children say where they are. The option is their hosts, or any info key as KEY=VALUE. */
static void placed(void) {
    char key[32] = "host";
    const char *equals = strchr(option, '=');
    if (equals) snprintf(key, sizeof key, "%.*s", (int)(equals - option), option);
    meet_children(spawn(WORLD, "placed_child", 4, *option ? hint(key, equals ? equals + 1 : option) : MPI_INFO_NULL), 4);
    if (rank == 0) puts("ok");
}

/* Shared memory is counted in mappings, since the job's own rings become resident only as they come round. */
struct usage {
    long descriptors, kib, shared, children, parent;
    int is_mpirun, first_child;
};

static struct usage usage_of(int process) {
    struct usage usage = {0};
    char path[64], line[256];
    sprintf(path, "/proc/%d/fd", process);
    DIR *folder = opendir(path);
    while (readdir(folder)) usage.descriptors++;
    closedir(folder);
    sprintf(path, "/proc/%d/status", process);
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file)) {
        usage.is_mpirun |= !strcmp(line, "Name:\tmpirun\n");
        sscanf(line, "PPid: %ld", &usage.parent);
        sscanf(line, "RssAnon: %ld", &usage.kib);
    }
    fclose(file);
    sprintf(path, "/proc/%d/maps", process);
    for (file = fopen(path, "r"); fgets(line, sizeof line, file);) usage.shared += !!strstr(line, " rw-s ");
    fclose(file);
    folder = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(folder));) {
        int other = atoi(entry->d_name), its_parent = 0;
        sprintf(path, "/proc/%d/stat", other);
        if (!(file = fopen(path, "r"))) continue;
        if (fscanf(file, "%*d (%*[^)]) %*c %d", &its_parent) == 1 && its_parent == process && !usage.children++)
            usage.first_child = other;
        fclose(file);
    }
    closedir(folder);
    return usage;
}

/* That of this process, and that of its mpirun once the spawned worlds are gone. */
static void measure(struct usage both[2]) {
    int mpirun = usage_of(getpid()).first_child, is_ours = mpirun != 0;
    for (mpirun = is_ours ? mpirun : getppid(); !usage_of(mpirun).is_mpirun;) mpirun = usage_of(mpirun).parent;
    for (int tries = 0; usage_of(mpirun).children > !is_ours; tries++) CHECK(tries < 3000 && !usleep(10000));
    usleep(200000);
    both[0] = usage_of(getpid()), both[1] = usage_of(mpirun);
}

static void rounds(void) {
    struct usage before[2], after[2];
    for (int round = 0; round < atoi(option); round++) {
        if (round == 50 && rank == 0) measure(before);
        meet_children(spawn(WORLD, "child", 2, MPI_INFO_NULL), 2);
    }
    if (rank == 0) measure(after);
    for (int i = 0; i < 2 && rank == 0; i++) {
        printf("%s: %ld to %ld descriptors, %ld to %ld private KiB, %ld to %ld shared mappings, %ld to %ld children\n",
               i ? "mpirun" : "parent", before[i].descriptors, after[i].descriptors, before[i].kib, after[i].kib,
               before[i].shared, after[i].shared, before[i].children, after[i].children);
        fflush(stdout);
        CHECK(after[i].descriptors <= before[i].descriptors && after[i].children == before[i].children);
        CHECK(after[i].kib - before[i].kib < 256 && after[i].shared <= before[i].shared);
    }
    if (rank == 0) puts("ok");
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {
        CASE(family),         CASE(failures),   CASE(children_abort), CASE(parent_dies),  CASE(finalize_waits),
        CASE(threads),        CASE(placed),     CASE(rounds),         CASE(child),        CASE(odd_child),
        CASE(second_child),   CASE(idle_child), CASE(late_child),     CASE(placed_child), CASE(aborting_child),
    };
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    memset(long_word, ' ', sizeof long_word - 1);
    arguments = argv;
    join(MPI_THREAD_MULTIPLE);
    OK(MPI_Comm_get_parent(&parent));
    run_case(argc, argv, cases, COUNT(cases));
    return MPI_Finalize();
}
