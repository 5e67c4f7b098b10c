//! A mock provider that sends descriptors on which a call can block.

use crate::fuse::SilentFile;
use crate::link::{Link, hello, own_pid};
use crate::mock::MockBuffer;
use crate::scene::{PATIENCE, Scene, answer};
use fxtrace_ipc::control::{ToManager, ToProvider};
use fxtrace_manager::Error;
use fxtrace_tests::{program, wait_for};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;

/// What a consumer gets when the mock answers a request for its maps with `file`.
fn offer_as_maps(scene: &Scene, link: &Link, file: BorrowedFd) -> Result<File, Error> {
    let request = scene.manager.client.maps(own_pid());
    let Some(ToProvider::SendMaps { serial }) = link.receive() else { panic!("it was not asked") };
    link.send(&ToManager::Maps { serial }.encode(), Some(file));
    request.wait_for(PATIENCE).expect("the manager is stalled")
}

#[test]
fn stray_descriptors_are_closed_without_a_stall() {
    let (mut scene, buffer) = (Scene::new(), MockBuffer::new());
    let link = Link::join(&scene.manager, &buffer, own_pid());
    let (before, null) = (scene.manager.descriptors(), File::open("/dev/null").unwrap());
    let confirm = ToManager::Confirm { serial: 0, failed: true }.encode();
    let send_last_of_many =
        |stray: BorrowedFd| link.send_strays(&[vec![null.as_fd(); 200], vec![stray]].concat());
    let _listeners = [
        scene.with_lingering_socket(|stray| link.send(&confirm, Some(stray))),
        scene.with_lingering_socket(send_last_of_many),
        scene.with_lingering_socket(|stray| {
            Link::connect(&scene.manager).send(&hello(own_pid()), Some(stray))
        }),
        // The manager hangs up at the junk, with the descriptor unread.
        scene.with_lingering_socket(|stray| {
            [None, Some(stray)].into_iter().for_each(|it| link.send(b"junk", it))
        }),
    ];
    assert_eq!(link.receive(), None);
    wait_for("the descriptors to be closed", || {
        (scene.manager.descriptors() < before).then_some(())
    });
    scene.finish();
}

#[test]
fn descriptors_that_do_not_fit_are_closed_without_a_stall() {
    let (mut scene, buffer) = (Scene::new(), MockBuffer::new());
    let link = Link::join(&scene.manager, &buffer, own_pid());
    let null = File::open("/dev/null").unwrap();
    let room = Some(scene.manager.descriptors() as u64 + 10);
    let limit = Rlimit { current: room, ..getrlimit(Resource::Nofile) };
    prlimit(Some(Pid::from_child(&scene.manager.process.child)), Resource::Nofile, limit).unwrap();
    let _listener = scene.with_lingering_socket(|stray| {
        link.send_strays(&[vec![null.as_fd(); 100], vec![stray]].concat())
    });
    assert_eq!(link.receive(), None);
    scene.finish();
}

#[test]
fn only_a_file_in_proc_is_passed_on_as_maps() {
    let (mut scene, buffer) = (Scene::new(), MockBuffer::new());
    let link = Link::join(&scene.manager, &buffer, own_pid());
    let maps = offer_as_maps(&scene, &link, File::open("/proc/self/maps").unwrap().as_fd());
    assert!(io::read_to_string(maps.unwrap()).unwrap().contains("[stack]"));
    for other in [File::open("/dev/null").unwrap().as_fd(), io::pipe().unwrap().0.as_fd()] {
        assert!(
            offer_as_maps(&scene, &link, other).unwrap_err().to_string().contains("cannot open")
        );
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
    let (mut scene, buffer) = (Scene::new(), MockBuffer::new());
    let link = Link::join(&scene.manager, &buffer, own_pid());
    let fuse = SilentFile::new(&scene.sandbox.path("fuse"), scene.manager.process.child.id());
    let (file, before) = (fuse.file.as_fd(), scene.manager.descriptors());
    assert!(offer_as_maps(&scene, &link, file).unwrap_err().to_string().contains("cannot open"));

    let as_buffer = Link::connect(&scene.manager);
    as_buffer.send(&hello(own_pid()), Some(file));
    assert_eq!(as_buffer.receive(), Some(ToProvider::Refused));

    (0..50).for_each(|_| link.send_strays(&[file; 100]));
    assert_eq!(link.receive(), None);
    assert!(scene.manager.descriptors() < before + 400);
    scene.finish();
    drop(fuse);
    wait_for("them to be closed", || (scene.manager.descriptors() < before).then_some(()));
}
