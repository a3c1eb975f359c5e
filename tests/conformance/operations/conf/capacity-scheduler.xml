<?xml version="1.0"?>
<configuration>
  <!-- The cluster has 24576 MB, so 25% is 6144 MB -->
  <property><name>yarn.scheduler.capacity.maximum-am-resource-percent</name><value>1.0</value></property>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default,finance,capped</value></property>
  <property><name>yarn.scheduler.capacity.root.acl_submit_applications</name><value>${user.name}</value></property>
  <property><name>yarn.scheduler.capacity.root.acl_administer_queue</name><value>${user.name}</value></property>

  <!-- default: open to all, and one user may fill the cluster -->
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.default.user-limit-factor</name><value>2</value></property>
  <property><name>yarn.scheduler.capacity.root.default.acl_submit_applications</name><value>*</value></property>

  <!-- finance: for one group, with its own administrator -->
  <property><name>yarn.scheduler.capacity.root.finance.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.finance.acl_submit_applications</name><value>nobody finance</value></property>
  <property><name>yarn.scheduler.capacity.root.finance.acl_administer_queue</name><value>treasurer</value></property>

  <!-- capped: a case raises its maximum -->
  <property><name>yarn.scheduler.capacity.root.capped.capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.capped.maximum-capacity</name><value>25</value></property>
  <property><name>yarn.scheduler.capacity.root.capped.user-limit-factor</name><value>4</value></property>
</configuration>
