// What an engineer would otherwise write: a shared pod informer on protobuf and the streaming list, with a transform
// that keeps Streamer's fields.
// It keeps no log. It prints "synced" once it has listed, and the name of each new pod that has no owner.
package main

import (
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func trim(object any) (any, error) {
	pod, ok := object.(*v1.Pod)
	if !ok {
		return object, nil
	}
	var containers []v1.Container
	for _, each := range pod.Spec.Containers {
		containers = append(containers, v1.Container{Resources: v1.ResourceRequirements{Requests: each.Resources.Requests}})
	}
	var claims []v1.Volume
	for _, each := range pod.Spec.Volumes {
		if each.PersistentVolumeClaim != nil {
			claims = append(claims, each)
		}
	}
	var ready []v1.PodCondition
	for _, each := range pod.Status.Conditions {
		if each.Type == v1.PodReady {
			ready = append(ready, each)
		}
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: pod.Name, Namespace: pod.Namespace, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			CreationTimestamp: pod.CreationTimestamp, OwnerReferences: pod.OwnerReferences, Labels: pod.Labels,
		},
		Spec: v1.PodSpec{
			NodeName: pod.Spec.NodeName, NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity,
			Tolerations: pod.Spec.Tolerations, HostNetwork: pod.Spec.HostNetwork,
			PriorityClassName: pod.Spec.PriorityClassName, Containers: containers, Volumes: claims,
			TopologySpreadConstraints: pod.Spec.TopologySpreadConstraints,
		},
		Status: v1.PodStatus{Phase: pod.Status.Phase, Conditions: ready},
	}, nil
}

func main() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		panic(err)
	}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	client := corev1.NewForConfigOrDie(config).RESTClient()
	pods := cache.NewListWatchFromClient(client, "pods", "", fields.Everything())
	informer := cache.NewSharedIndexInformer(pods, &v1.Pod{}, 0, cache.Indexers{})
	if err := informer.SetTransform(trim); err != nil {
		panic(err)
	}
	informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		if pod := object.(*v1.Pod); len(pod.OwnerReferences) == 0 {
			fmt.Println(pod.Name)
		}
	}})
	never := make(chan struct{})
	go informer.Run(never)
	cache.WaitForCacheSync(never, informer.HasSynced)
	fmt.Println("synced")
	<-never
}
