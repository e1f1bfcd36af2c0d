/* Published names, in a DUNLIN_NAMES_DIR that is empty. */
#include "job.h"

#include <dirent.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

static char found[MPI_MAX_PORT_NAME];

static int leads_to(const char *name, const char *port) {
    return MPI_Lookup_name(name, MPI_INFO_NULL, found) == MPI_SUCCESS && !strcmp(found, port);
}

static int files_in(const char *path) {
    DIR *folder = opendir(path);
    int files = 0;
    for (struct dirent *entry; (entry = readdir(folder));) files += entry->d_name[0] != '.';
    closedir(folder);
    return files;
}

static void any_string_is_a_name(const char *folder) {
    static char longest[(1 << 20) + 2];
    memset(longest, '/', 1 << 20);
    const char *names[] = {"../x", "", ".", "lock", "a\nport b", "\xff%41 ", "A", "a", longest};
    int count = COUNT(names);
    char ports[COUNT(names)][16];
    for (int i = 0; i < count; i++) {
        sprintf(ports[i], "port %d\n%%", i);
        if (rank == 0) OK(MPI_Publish_name(names[i], MPI_INFO_ENV, ports[i]));
        /* Reading its own name must not cost the owner its lock. */
        if (rank == 0) CHECK(leads_to(names[i], ports[i]));
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < count; i++) {
        CHECK(leads_to(names[i], ports[i]));
        CHECK(MPI_Publish_name(names[i], MPI_INFO_NULL, "another") == MPI_ERR_SERVICE);
        CHECK(MPI_Unpublish_name(names[i], MPI_INFO_NULL, rank ? ports[i] : "another") == MPI_ERR_SERVICE);
    }
    CHECK(files_in(folder) == count + 1);
    MPI_Barrier(WORLD);
    for (int i = 0; i < count && rank == 0; i++)
        OK(MPI_Unpublish_name(names[i], MPI_INFO_NULL, ports[i]));
    MPI_Barrier(WORLD);
    CHECK(MPI_Lookup_name("a", MPI_INFO_NULL, found) == MPI_ERR_NAME);
    CHECK(MPI_Publish_name("a", MPI_INFO_NULL, longest) == MPI_ERR_PORT);
    longest[1 << 20] = '/';
    CHECK(MPI_Publish_name(longest, MPI_INFO_NULL, "port") == MPI_ERR_ARG);
    CHECK(files_in(folder) == 1);
    MPI_Barrier(WORLD);
}

static void one_of_all_who_race_wins(void) {
    for (int round = 0; round < 50; round++) {
        int won = MPI_Publish_name("race", MPI_INFO_NULL, "port") == MPI_SUCCESS, winners;
        MPI_Allreduce(&won, &winners, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK(winners == 1);
        if (won) MPI_Unpublish_name("race", MPI_INFO_NULL, "port");
        MPI_Barrier(WORLD);
    }
}

/* The owner is killed while a child that it has forked lives on. */
static void a_name_dies_with_its_owner(const char *folder) {
    int ready[2], over[2];
    char byte = 0;
    CHECK(!pipe(ready) && !pipe(over));
    pid_t owner = fork();
    if (!owner) {
        close(over[1]);
        CHECK(!MPI_Publish_name("mortal", MPI_INFO_NULL, "old") && !MPI_Publish_name("left", MPI_INFO_NULL, "old"));
        if (!fork()) {
            MPI_Unpublish_name("mortal", MPI_INFO_NULL, "old");
            CHECK(write(ready[1], &byte, 1) == 1);
        }
        _exit(read(over[0], &byte, 1));
    }
    CHECK(read(ready[0], &byte, 1) == 1 && leads_to("mortal", "old"));
    CHECK(!kill(owner, SIGKILL) && waitpid(owner, NULL, 0) == owner);
    CHECK(MPI_Lookup_name("mortal", MPI_INFO_NULL, found) == MPI_ERR_NAME);
    CHECK(MPI_Publish_name("mortal", MPI_INFO_NULL, "new") == MPI_SUCCESS && files_in(folder) == 2);
    close(over[1]);
}

static void a_folder_that_others_can_use_is_refused(const char *folder) {
    CHECK(!chmod(folder, 0770));
    CHECK(MPI_Lookup_name("mortal", MPI_INFO_ENV, found) == MPI_ERR_OTHER);
    CHECK(MPI_Publish_name("open", MPI_INFO_NULL, "port") == MPI_ERR_OTHER);
    CHECK(!chmod(folder, 0700));
    if (!chown(folder, geteuid() + 1, -1)) {
        CHECK(MPI_Lookup_name("mortal", MPI_INFO_ENV, found) == MPI_ERR_OTHER);
        CHECK(!chown(folder, geteuid(), -1));
    }
    CHECK(leads_to("mortal", "new"));
}

int main(void) {
    char folder[4096];
    join(MPI_THREAD_SINGLE);
    snprintf(folder, sizeof folder, "%s/dunlin-names-%d", getenv("DUNLIN_NAMES_DIR"), (int)geteuid());
    MPI_Comm_set_errhandler(rank ? MPI_COMM_SELF : WORLD, MPI_ERRORS_RETURN);
    OK(MPI_Info_set(MPI_INFO_ENV, "ompi_global_scope", "true"));
    CHECK(MPI_Lookup_name("nobody", MPI_INFO_ENV, found) == MPI_ERR_NAME);
    any_string_is_a_name(folder);
    one_of_all_who_race_wins();
    if (rank == 0) {
        a_name_dies_with_its_owner(folder);
        a_folder_that_others_can_use_is_refused(folder);
    }
    MPI_Finalize();
    CHECK(rank > 0 || files_in(folder) == 1);
    return 0;
}
