//! A mock provider that sends descriptors on which a call can block.

use crate::fuse::SilentFile;
use crate::link::{Link, own_pid};
use crate::mock::MockBuffer;
use crate::scene::{PATIENCE, Scene, answer};
use fxtrace_manager::Error;
use fxtrace_tests::{program, wait_for};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;

/// What a consumer gets from a mock that has sent `file` as its maps.
fn offer_as_maps(scene: &Scene, file: BorrowedFd) -> Result<File, Error> {
    let (link, buffer) = (Link::connect(&scene.manager), MockBuffer::new());
    link.greet(own_pid(), &[buffer.memfd.as_fd(), file]);
    assert!(link.is_accepted());
    scene.manager.client.maps(own_pid()).wait_for(PATIENCE).expect("the manager is stalled")
}

#[test]
fn stray_descriptors_are_closed_without_a_stall() {
    let (mut scene, buffer) = (Scene::new(), MockBuffer::new());
    let (before, null) = (scene.manager.descriptors(), File::open("/dev/null").unwrap());
    let links = [(); 4].map(|()| Link::connect(&scene.manager));
    let after_the_hello = |stray: BorrowedFd| {
        links[0].greet(own_pid(), &[buffer.memfd.as_fd()]);
        links[0].send(b"more", &[stray]);
    };
    let last_of_many = |stray: BorrowedFd| {
        links[1].greet(
            own_pid(),
            &[vec![buffer.memfd.as_fd()], vec![null.as_fd(); 200], vec![stray]].concat(),
        )
    };
    let _listeners = [
        scene.with_lingering_socket(after_the_hello),
        scene.with_lingering_socket(last_of_many),
        scene.with_lingering_socket(|as_buffer| links[2].greet(own_pid(), &[as_buffer])),
        scene.with_lingering_socket(|stray| links[3].send(b"junk", &[stray])),
    ];
    assert_eq!(links.map(|link| link.is_accepted()), [true, true, false, false]);
    wait_for("the descriptors to be closed", || {
        (scene.manager.descriptors() <= before).then_some(())
    });
    scene.finish();
}

#[test]
fn descriptors_that_do_not_fit_are_closed_without_a_stall() {
    let mut scene = Scene::new();
    let (link, null) = (Link::connect(&scene.manager), File::open("/dev/null").unwrap());
    let room = Some(scene.manager.descriptors() as u64 + 10);
    let limit = Rlimit { current: room, ..getrlimit(Resource::Nofile) };
    prlimit(Some(Pid::from_child(&scene.manager.process.child)), Resource::Nofile, limit).unwrap();
    let _listener = scene.with_lingering_socket(|stray| {
        link.greet(own_pid(), &[vec![null.as_fd(); 100], vec![stray]].concat())
    });
    assert!(!link.is_accepted());
    scene.finish();
}

#[test]
fn only_a_file_in_proc_is_passed_on_as_maps() {
    let mut scene = Scene::new();
    let maps = offer_as_maps(&scene, File::open("/proc/self/maps").unwrap().as_fd());
    assert!(io::read_to_string(maps.unwrap()).unwrap().contains("[stack]"));
    for other in [File::open("/dev/null").unwrap().as_fd(), io::pipe().unwrap().0.as_fd()] {
        assert!(offer_as_maps(&scene, other).unwrap_err().to_string().contains("cannot open"));
    }
    scene.finish();
}

#[test]
#[ignore = "needs root, to make namespaces"]
fn maps_may_come_from_a_containers_own_proc() {
    let scene = Scene::new();
    let mut command = scene.sandbox.command("unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(program("scripted"));
    let _contained = scene.sandbox.spawn(command.arg("serve").stdin(Stdio::piped()));
    let provider = wait_for("it to join", || {
        answer(scene.manager.client.list()).providers.into_iter().find(|it| it.name == "scripted")
    });
    let maps = answer(scene.manager.client.maps(provider.pid as u32));
    assert!(io::read_to_string(maps).unwrap().contains("scripted"));
}

#[test]
#[ignore = "needs root, to mount a FUSE file"]
fn a_fuse_file_holds_up_nothing_and_takes_bounded_descriptors() {
    let mut scene = Scene::new();
    let fuse = SilentFile::new(&scene.sandbox.path("fuse"), scene.manager.process.child.id());
    let (file, before) = (fuse.file.as_fd(), scene.manager.descriptors());
    assert!(offer_as_maps(&scene, file).unwrap_err().to_string().contains("cannot open"));

    let as_buffer = Link::connect(&scene.manager);
    as_buffer.greet(own_pid(), &[file]);
    assert!(!as_buffer.is_accepted());

    let link = Link::connect(&scene.manager);
    (0..50).for_each(|_| link.send(b"junk", &[file; 100]));
    assert!(!link.is_accepted());
    assert!(scene.manager.descriptors() < before + 400);
    scene.finish();
    drop(fuse);
    wait_for("them to be closed", || (scene.manager.descriptors() <= before).then_some(()));
}
